// Finds the instructions of a file that --allocations probes. It runs in the sandbox.
#pragma once

#include <vector>

#include "agent/target/process/target_file.h"

namespace pmuagent {

struct AllocatorPlace {
  uint64_t offset = 0;
  uint64_t cookie = 0;  // Of pa_allocator_place.
};

// Empty if the file is no allocator. Entries that allocate come last, so that a call which is seen
// to begin is also seen to end.
std::vector<AllocatorPlace> FindAllocatorPlaces(ParserContext& context, const FileJob<bool>& job);

}  // namespace pmuagent
