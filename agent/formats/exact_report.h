#pragma once

#include <string>

#include "agent/formats/json.h"
#include "agent/formats/view.h"

// The totals of --exact, by process and by cgroup. The profile must have them.
namespace pmuagent {

std::string FormatExactTotals(const Profile& profile, const View& view);
Json ExactJson(const Profile& profile);

}  // namespace pmuagent
