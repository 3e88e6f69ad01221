// Gives samples their times and their wakers.
#pragma once

#include "agent/collect/window/raw_window.h"

namespace pmuagent {

// The profile has its stacks and tasks, and a context for each of the window's data accesses. These
// are replaced by a context for each of the window's own.
void AddTimesAndWakers(const RawWindow& window, Profile& profile);

}  // namespace pmuagent
