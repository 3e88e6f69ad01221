// Checks the daemon's own options and turns them into settings. RunDaemon calls it before anything
// starts.
#pragma once

#include "agent/cli/commands.h"
#include "agent/fleet/settings.h"

namespace pmuagent {

// Checks everything that needs no privilege.
absl::StatusOr<FleetSettings> ToFleetSettings(const DaemonArguments& arguments);

}  // namespace pmuagent
