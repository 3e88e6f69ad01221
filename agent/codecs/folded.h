// Writes folded stacks, the text that flame graph scripts read. cli/outputs calls it.
#pragma once

#include <string>

#include "agent/profile/profile.h"
#include "agent/profile/view.h"

namespace pmuagent {

// `comm;root;...;leaf VALUE`, a sorted line for each distinct stack.
std::string FormatFolded(const Profile& profile, const View& view);

// `comm;root;...;leaf BASE NOW`, with the base scaled to the length of the profile.
std::string FormatFoldedComparison(const Profile& profile, const View& view);

}  // namespace pmuagent
