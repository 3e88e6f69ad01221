// Prepares a profile for drawing.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "agent/profile/view/sort_key.h"
#include "agent/profile/view/timeline.h"

namespace pmuagent {

// The distinct stacks of a profile and its base, by function name: what a flame graph is drawn
// from.
struct CallPaths {
  struct Weights {
    Columns now;
    Columns base;
    uint32_t labels = 0;  // How many of the path's first names are not those of frames.
    std::map<uint32_t, Columns> by_step;
  };

  std::vector<std::string> names;                  // Sorted.
  std::vector<bool> in_kernel;                     // For each name.
  std::map<std::vector<uint32_t>, Weights> paths;  // Indexes into `names`, from the root.
  // By the labels that a path begins with, the threads that have counts there, where they are
  // known.
  std::map<std::vector<uint32_t>, size_t> thread_counts;
};

// Each path begins with its labels for those of `keys` that do not depend on code. `base` may be
// null, and must be if there are `steps`.
CallPaths FindCallPaths(const Profile& now, const Profile* base, const std::vector<SortKey>& keys,
                        bool with_inlined_calls, const Steps* steps = nullptr);

}  // namespace pmuagent
