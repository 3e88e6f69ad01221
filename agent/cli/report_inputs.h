// Gets one side of a report: from files, or from a Pyroscope server. `report` calls it on the main
// thread.
#pragma once

#include "agent/fleet/settings.h"
#include "agent/profile/view.h"
#include "agent/report/loader.h"

namespace pmuagent {

// With a server, `paths` are not read.
absl::StatusOr<MergedFiles> LoadSide(const std::vector<std::string>& paths,
                                     const ServerSettings& server, const LoadOptions& options);

// Gives the view's labels the profile's spelling, and refuses one that it does not have.
absl::Status ResolveLabelKeys(const Profile& profile, View& view);

// Empty unless the view adds up counts of different CPU models.
std::string WarningOfMixedCpus(const Profile& profile, const View& view);

}  // namespace pmuagent
