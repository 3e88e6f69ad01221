// Profiles for ever, in windows, and keeps within its budget. It runs on the main thread.
#pragma once

#include <functional>

#include "agent/collect/session/run_request.h"
#include "agent/fleet/settings.h"

namespace pmuagent {

// A reload opens the counters anew if `run` has changed, and otherwise lets them go on.
struct DaemonRequest {
  RunRequest run;
  FleetSettings settings;
  bool allows_pid_namespace = false;
};

// Returns COMMAND's status, or 0. Each SIGHUP calls `read_again`.
absl::StatusOr<int> ProfileForEver(
    DaemonRequest request, const std::function<absl::StatusOr<DaemonRequest>()>& read_again);

// Returns whether the events could be tried too. An ordinary user may check a file that the service
// will run, but cannot open them.
absl::StatusOr<bool> CheckDaemon(DaemonRequest request);

}  // namespace pmuagent
