// Draws a flame graph as a picture.
#pragma once

#include <string>

#include "agent/profile/model/profile.h"
#include "agent/profile/view/view.h"

namespace pmuagent {

// A flame graph with no script. Width is the view's value; colour is a ratio of its group, or the
// change from the view's base.
std::string FormatFlameSvg(const Profile& profile, const View& view);

}  // namespace pmuagent
