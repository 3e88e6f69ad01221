// Draws a timeline as text.
#pragma once

#include <string>

#include "agent/profile/view/view.h"

namespace pmuagent {

// A line of bars for each event and for the busiest threads, and the stretches that stand out.
// Empty if the profile has no timeline.
std::string FormatTimeline(const Profile& profile, const View& view);

}  // namespace pmuagent
