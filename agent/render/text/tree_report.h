// Draws --tree and --callers.
#pragma once

#include <string>

#include "agent/profile/view/view.h"

namespace pmuagent {

std::string FormatTree(const Profile& profile, const View& view);

// Fails if no stack has the function that the view names.
absl::StatusOr<std::string> FormatCallers(const Profile& profile, const View& view);

}  // namespace pmuagent
