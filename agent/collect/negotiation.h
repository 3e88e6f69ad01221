#pragma once

#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/collect/group_probe.h"
#include "agent/collect/options.h"
#include "agent/events/machine.h"
#include "agent/profile/profile.h"

namespace pmuagent {

// A plan as this kernel accepts it.
struct Agreement {
  std::vector<Group> groups;  // With only the members that open, under their planned ids.
  std::vector<Event> events;  // Everything that the user asked for, with nothing counted yet.
  std::vector<std::string> warnings;
};

// Substitutes, drops and splits until every group opens; or with `strict`, says why it cannot.
absl::StatusOr<Agreement> Negotiate(const Machine& machine, const Plan& plan,
                                    const RecordOptions& options, const GroupProbe& probe);

}  // namespace pmuagent
