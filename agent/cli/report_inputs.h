// Gets one side of a report: from files, or from a Pyroscope server. It runs on the main thread.
#pragma once

#include "agent/fleet/settings.h"
#include "agent/formats/loading/loader.h"

namespace pmuagent {

// With a server, `paths` are not read.
absl::StatusOr<MergedFiles> LoadSide(const std::vector<std::string>& paths,
                                     const ServerSettings& server, const LoadOptions& options);

}  // namespace pmuagent
