// Finds where Maglev's code may deoptimise. Before V8 14 that code has no table of positions, but
// V8 records the position of each such check and call, with the function that was inlined there.
#pragma once

#include <vector>

#include "agent/target/runtimes/v8/describe.h"

namespace pmuagent {

struct MaglevCode {
  std::string instructions;
  uint32_t first_exit = 0;  // The instructions end with an exit for each point.
  std::string safepoints;
  std::string relocations;
};

// In order. Each offset is the end of the instruction that the position is about.
std::vector<V8Position> FindDeoptPoints(const MaglevCode& code, uint32_t version);

}  // namespace pmuagent
