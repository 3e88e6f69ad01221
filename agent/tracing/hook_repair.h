// A library that hooks a function may have copied its first instructions, with our breakpoint,
// before it makes it writable: to a trampoline, and to its data so as to put them back later.
#pragma once

#include "agent/tracing/probed_memory.h"

namespace pmuagent {

// Takes the breakpoints out of `sites` and out of those copies. `registers` are of the thread that
// makes the hook.
void RepairHook(const ProbedMemory& memory, const ProbedMemory::Sites& sites,
                const std::vector<uint64_t>& registers);

}  // namespace pmuagent
