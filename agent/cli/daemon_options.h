// Checks the daemon's arguments, and plans what they ask for. The main thread calls it at the start
// and at each reload.
#pragma once

#include <memory>

#include "agent/cli/session.h"

namespace pmuagent {

struct DaemonPlan {
  DaemonArguments arguments;
  FleetSettings settings;
  RecordOptions options;
  std::unique_ptr<Session> session;  // It is not open yet.
};

absl::StatusOr<std::shared_ptr<DaemonPlan>> PlanDaemon(DaemonArguments arguments);

// Refuses to profile a pid namespace as if it were the host.
absl::Status CheckSeesTheHost(const DaemonPlan& plan);

std::string DescribeDaemon(const DaemonPlan& plan);

}  // namespace pmuagent
