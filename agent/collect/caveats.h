#pragma once

#include <string>
#include <vector>

#include "agent/profile/profile.h"

namespace pmuagent {

// What a reader must know before trusting a finished profile's numbers.
std::vector<std::string> FindCaveats(const Profile& profile);

}  // namespace pmuagent
