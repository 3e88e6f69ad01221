// Words the warnings of a window: what was lost or cut, and which option helps. It runs on the
// unwinder's thread.
#pragma once

#include <string>
#include <vector>

#include "agent/profile/model/profile.h"

namespace pmuagent {

// The agent's limits that a run has met.
struct LimitsMet {
  bool binaries = false;
  uint64_t waits = 0;
  bool stacks = false;
  bool unwinder_behind = false;  // So far that sums were dropped on their way to it.
  bool exact_processes = false;
  bool cgroup_namespace = false;
  bool target_cgroup_was_gone = false;
  uint64_t sample_rate_limit_at_start = 0;
  uint64_t sample_rate_limit = 0;
  bool has_rings = false;       // The samples come through perf's ring buffers, and not from maps.
  bool is_one_of_many = false;  // A window, whose few samples will be merged with others.
};

// What a reader must know before trusting a finished profile's numbers.
std::vector<std::string> FindCaveats(const Profile& profile, const LimitsMet& limits = {});

// Empty unless the profile has allocations, and frames of a runtime with a heap of its own.
std::string WarningOfManagedHeap(const Profile& named);

}  // namespace pmuagent
