// Adds metrics to a profile that has already been recorded, from the events that it has. It runs on
// the main thread.
#pragma once

#include "agent/profile/model/profile.h"

namespace pmuagent {

// `lists` are the values of -M.
absl::Status AddMetrics(const std::vector<std::string>& lists, Profile& profile);

}  // namespace pmuagent
