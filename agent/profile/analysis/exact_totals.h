// Adds up the counts of --exact by process and by cgroup, for the text report and for JSON.
#pragma once

#include <map>
#include <string>

#include "agent/profile/model/columns.h"

namespace pmuagent {

struct ExactTotals {
  std::map<std::pair<uint32_t, std::string>, Columns> processes;  // By pid and comm.
  std::map<std::string, Columns> cgroups;
};

// The profile must have exact counts.
inline ExactTotals AddUpExactCounts(const Profile& profile) {
  ExactTotals totals;
  for (const ExactCount& count : *profile.exact) {
    totals.processes[{count.process.pid, count.process.comm}].Add(count.evsel, {count.value});
    totals.cgroups[count.process.cgroup].Add(count.evsel, {count.value});
  }
  return totals;
}

}  // namespace pmuagent
