#pragma once

#include <string>

#include "agent/formats/json.h"
#include "agent/formats/view.h"
#include "agent/profile/profile.h"

// The view must have a base.
namespace pmuagent {

std::string FormatComparison(const Profile& profile, const View& view);
Json ComparisonJson(const Profile& profile, const View& view);

}  // namespace pmuagent
