// Checks a view against the stored profile that it is to show.
#pragma once

#include "agent/profile/view/view.h"

namespace pmuagent {

// Gives the view's labels the profile's spelling, and refuses one that it does not have.
absl::Status ResolveLabelKeys(const Profile& profile, View& view);

// Empty unless the view adds up counts of different CPU models.
std::string WarningOfMixedCpus(const Profile& profile, const View& view);

// Adds a warning for each sort key that nothing in the profile has a value for.
void WarnOfEmptySortKeys(const View& view, Profile& profile);

}  // namespace pmuagent
