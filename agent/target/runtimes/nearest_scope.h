// Gives a scope to the compiled instructions that have none, where a JIT records scopes only at
// calls and checks. The next one in memory may be on a path that never runs, so an instruction gets
// the next one that the code's jumps lead to.
#pragma once

#include "agent/base/status.h"
#include "agent/target/runtimes/code_description.h"

namespace pmuagent {

struct RecordedScope {
  uint32_t end = 0;  // Of the instruction that it is about.
  uint32_t scope = 0;
  bool is_exact = false;  // It holds for all the instructions since the last one.
};

// `code` has the method's x86-64 instructions from the offset `start` on. The result covers them
// all; scope 0 stands for the method itself.
std::vector<CodeDescription::Row> FindNearestScopes(StringView code, uint32_t start,
                                                    const std::vector<RecordedScope>& recorded);

}  // namespace pmuagent
