// A library that hooks a function may have copied its first instructions, with our breakpoint,
// before it makes it writable: to a trampoline, and to its data so as to put them back later.
#pragma once

#include "agent/collect/tracing/probed_memory.h"

namespace pmuagent {

// Takes the breakpoints out of the `writable` code, and out of such copies of any probed function,
// since a library may read several before it changes the first. `registers` are its thread's.
void RepairHook(const ProbedMemory& memory, const CopiedBreakpoints& breakpoints, pa_span writable,
                const std::vector<uint64_t>& registers);

}  // namespace pmuagent
