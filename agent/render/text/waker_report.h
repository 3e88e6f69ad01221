// Draws who ended the waits.
#pragma once

#include <string>

#include "agent/profile/view/view.h"

namespace pmuagent {

// Empty if no sample has a waker.
std::string FormatWakers(const Profile& profile, const View& view);

}  // namespace pmuagent
