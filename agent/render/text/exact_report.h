// Draws the tables of --exact, by process and by cgroup.
#pragma once

#include <string>

#include "agent/profile/view/view.h"

namespace pmuagent {

std::string FormatExactTotals(const Profile& profile, const View& view);

}  // namespace pmuagent
