#pragma once

#include "agent/cli/commands.h"
#include "agent/fleet/settings.h"

namespace pmuagent {

// Checks everything that needs no privilege.
absl::StatusOr<FleetSettings> ToFleetSettings(const DaemonArguments& arguments);

}  // namespace pmuagent
