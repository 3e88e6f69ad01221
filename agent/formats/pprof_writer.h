#pragma once

#include <string>

#include "agent/formats/view.h"
#include "agent/profile/profile.h"

namespace pmuagent {

// Gzipped. The view's value is the default sample type, and the rest of the view does not matter.
std::string FormatPprof(const Profile& profile, const View& view);

// For a server: not gzipped, and without comments.
std::string EncodeBarePprof(const Profile& profile);

}  // namespace pmuagent
