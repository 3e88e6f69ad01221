// Keeps the profiler out of the target's stacks.
#pragma once

#include "agent/collect/window/raw_window.h"

namespace pmuagent {

// A hook's stacks lose the frames that led to our BPF program. What another event has counted
// inside that program moves to the task kProfiler.
void SeparateProfiler(const RawWindow& window, Profile& profile);

// Without the frames of the tracing machinery at its leaf.
PackedList WithoutHookFrames(const Profile& profile, const PackedList& stack);

}  // namespace pmuagent
