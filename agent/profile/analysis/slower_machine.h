// Tells how much of a profile's growth a slower machine could explain. A machine slows all
// functions alike, except that waits for memory may take several times as long. Those waits gather
// at a few instructions, whereas more work makes the rest of a function grow too.
#pragma once

#include <vector>

#include "agent/profile/model/profile.h"

namespace pmuagent {

inline constexpr double kMostSlowdown = 6;

// The first is a share of the smaller total, and the others of the base's.
struct Growth {
  double of_functions = 0;        // What some functions have gained, whatever others have lost.
  double beyond_memory = 0;       // What slower memory does not explain.
  double beyond_any_machine = 0;  // What a slower CPU does not explain either.
};

// The profiles have been through AlignForComparison.
Growth FindGrowth(const Profile& base, const Profile& now, const std::vector<EvselId>& ids);

}  // namespace pmuagent
