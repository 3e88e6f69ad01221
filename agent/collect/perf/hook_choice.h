// Decides how BPF attaches to each tracepoint. It runs before recording starts.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "agent/plan/events/evsel.h"

namespace pmuagent {

// The kernel's own name for a raw tracepoint: `sched_switch` for `sched:sched_switch`.
std::string RawTracepointName(const Evsel& evsel);
uint32_t SyscallNumber(const Evsel& evsel);
bool HasRawTracepoint(const std::string& name);

// Moves each tracepoint that samples to a raw tracepoint where it can, and makes the others plain
// counters.
void ChooseTracepointHooks(std::vector<Group>& groups);

// Those whose stacks are taken inside a hook.
std::set<EvselId> EventsWithHooks(const std::vector<Group>& groups);

}  // namespace pmuagent
