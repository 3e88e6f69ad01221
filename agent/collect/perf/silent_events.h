// Finds the events that a PMU has accepted and does not count, as a cloud's virtual machines do
// with those that they do not pass through. A source calls it when it has a window's totals.
#pragma once

#include "agent/profile/model/profile.h"

namespace pmuagent {

// Marks as not counted each event that no code can run without, if it has stayed at 0 while another
// of its PMU shows that much code ran.
void MarkSilentEvents(const std::vector<Group>& groups, std::vector<Event>& events);

}  // namespace pmuagent
