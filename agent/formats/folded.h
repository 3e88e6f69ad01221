#pragma once

#include <string>

#include "agent/formats/view.h"
#include "agent/profile/profile.h"

namespace pmuagent {

// `comm;root;...;leaf VALUE`, a sorted line for each distinct stack.
std::string FormatFolded(const Profile& profile, const View& view);

}  // namespace pmuagent
