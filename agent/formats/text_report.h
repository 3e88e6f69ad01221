#pragma once

#include <string>

#include "agent/formats/view.h"
#include "agent/profile/profile.h"

namespace pmuagent {

// The books, the totals of events that have no stacks, and the histogram.
std::string FormatTextReport(const Profile& profile, const View& view);

}  // namespace pmuagent
