// Finds the moments of a timeline that are worth a look, such as a stall.
#pragma once

#include <string>
#include <vector>

#include "agent/profile/view/timeline.h"

namespace pmuagent {

// Some steps in which an event, or one function's part of it, is far from its median.
struct UnusualStretch {
  Stretch stretch;
  const Event* event = nullptr;
  std::string function;  // Empty for all of the event.
  double value = 0;      // In the whole stretch.
  double usual_value = 0;
  double weight = 0;              // The difference, as a share of the event's total.
  double share_of_own_total = 0;  // How much of all that the function counts is in the stretch.
};

// A few that do not overlap, in the order of their times.
std::vector<UnusualStretch> FindUnusualStretches(const Profile& profile,
                                                 const std::vector<const Event*>& events);

}  // namespace pmuagent
