// Draws the report that `record` and `report` print by default.
#pragma once

#include <string>

#include "agent/profile/model/profile.h"
#include "agent/profile/view/view.h"

namespace pmuagent {

// The books, the totals of events that have no stacks, and the histogram or the tree. On a terminal
// the answer comes first. It fails if the view asks for the callers of a function that is not
// there.
absl::StatusOr<std::string> FormatTextReport(const Profile& profile, const View& view);

}  // namespace pmuagent
