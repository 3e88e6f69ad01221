// Writes the `comparison` object of `report --base --format json`.
#pragma once

#include "agent/formats/codecs/json.h"
#include "agent/profile/view/view.h"

namespace pmuagent {

// The view must have a base.
Json ComparisonJson(const Profile& profile, const View& view);

}  // namespace pmuagent
