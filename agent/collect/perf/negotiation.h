// Finds out which of the planned events this kernel accepts, by trying to open them. A source
// of samples calls it once, before it opens them for good.
#pragma once

#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/collect/perf/group_probe.h"
#include "agent/collect/perf/options.h"
#include "agent/plan/events/machine.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

// A plan as this kernel accepts it.
struct AcceptedPlan {
  std::vector<Group> groups;  // With only the members that open, under their planned ids.
  std::vector<Event> events;  // Everything that the user asked for, with nothing counted yet.
  std::vector<std::string> warnings;
};

// Substitutes, drops and splits until every group opens; or with `strict`, says why it cannot.
absl::StatusOr<AcceptedPlan> Negotiate(const Machine& machine, const Plan& plan,
                                       const CounterOptions& options, const GroupProbe& probe);

}  // namespace pmuagent
