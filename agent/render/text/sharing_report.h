// Lists the cache lines that are likely to be falsely shared.
#pragma once

#include "agent/profile/view/view.h"

namespace pmuagent {

// Empty if there are none.
std::string FormatFalseSharing(const Profile& profile, const View& view);

}  // namespace pmuagent
