// Reads the daemons' profiles back from Pyroscope, which does the merging. It runs on the main
// thread.
#pragma once

#include <functional>

#include "agent/fleet/server_client.h"
#include "agent/profile/model/reading.h"
#include "agent/profile/view/filter.h"

namespace pmuagent {

struct FleetQuery {
  LabelSelector selector;
  TimeRange times;
  std::vector<std::string> kept_labels;  // Series that differ in these stay apart.
};

// Gives `add` a profile with all its events for each CPU model and each value of the kept labels.
// Returns about how long the hosts have been profiled for, together.
absl::StatusOr<uint64_t> ReadFromPyroscope(const ServerSettings& server, const FleetQuery& query,
                                           const std::function<absl::Status(LoadedProfile)>& add);

}  // namespace pmuagent
