// Tells the runs of a repeated COMMAND apart. Each task has its run's number as a label, so the
// runs' totals follow whatever filter is applied.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "agent/profile/analysis/counted_runs.h"

namespace pmuagent {

struct RunTotals {
  std::map<std::string, Weight> weights;  // By the event's name.
  uint64_t duration_ns = 0;
  bool is_repeat = false;  // It is one of the runs of -r.
};

void LabelAsRun(uint32_t number, Profile& profile);

// Makes it a profile of only those runs that have a selected task, once the others' samples are
// gone.
void KeepSelectedRuns(const std::vector<bool>& is_task_selected, Profile& profile);

// A profile that was not recorded with -r is one run.
std::vector<RunTotals> TotalsOfRuns(const Profile& profile);

Spread SpreadOfRuns(const std::vector<RunTotals>& runs, const Event& event);

}  // namespace pmuagent
