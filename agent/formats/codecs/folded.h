// Writes folded stacks, the text that flame graph scripts read.
#pragma once

#include <string>

#include "agent/base/output_file.h"
#include "agent/profile/model/profile.h"
#include "agent/profile/view/view.h"

namespace pmuagent {

// `comm;root;...;leaf VALUE`, a sorted line for each distinct stack.
void WriteFolded(const Profile& profile, const View& view, const TextSink& sink);

// `comm;root;...;leaf BASE NOW`, with the base scaled to the length of the profile.
std::string FormatFoldedComparison(const Profile& profile, const View& view);

}  // namespace pmuagent
