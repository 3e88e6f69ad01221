#pragma once

#include <string>

#include "agent/formats/view.h"
#include "agent/profile/profile.h"

namespace pmuagent {

// One HTML file that needs no network: the files of page/, and the profile as JSON for them.
std::string FormatFlamePage(const Profile& profile, const View& view);

}  // namespace pmuagent
