// Refuses a profile that a format cannot spell out in any sensible space. A small file can have one
// long name in a million frames.
#pragma once

#include "agent/base/status.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

// For formats that repeat a name in each frame of each stack.
absl::Status CheckSizeSpeltOut(const Profile& profile);

}  // namespace pmuagent
