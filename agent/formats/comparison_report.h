#pragma once

#include <string>

#include "agent/formats/json.h"
#include "agent/formats/view.h"
#include "agent/profile/comparison.h"

namespace pmuagent {

// `+12.0%`, `~-0.4%` for noise, `new`
std::string ChangeText(const Change& change);

// The view must have a base.
std::string FormatComparison(const Profile& profile, const View& view);
Json ComparisonJson(const Profile& profile, const View& view);

}  // namespace pmuagent
