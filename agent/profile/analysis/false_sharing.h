// The cache lines that threads seem to fight over.
#pragma once

#include <set>

#include "agent/profile/model/columns.h"

namespace pmuagent {

// A cache line that several threads of a process have written, on several CPUs and each at offsets
// of its own.
struct SharedLine {
  uint32_t pid = 0;
  uint64_t line = 0;
  std::set<std::string> names;
  std::set<uint32_t> cpus;
  std::map<uint32_t, uint64_t> offsets_by_thread;
  Columns counts;
};

// The heaviest first.
std::vector<SharedLine> FindFalseSharing(const Profile& profile,
                                         const std::vector<EvselId>& order_by);

// The numbers of the bits that are set.
std::vector<int> OffsetsIn(uint64_t offsets);

}  // namespace pmuagent
