// Writes one value of a profile for speedscope or for the Firefox Profiler.
#pragma once

#include <string>

#include "agent/profile/view/view.h"

namespace pmuagent {

std::string FormatSpeedscope(const Profile& profile, const View& view);
std::string FormatFirefoxProfile(const Profile& profile, const View& view);

}  // namespace pmuagent
