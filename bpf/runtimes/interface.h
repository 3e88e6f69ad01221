// What the unwinder offers the BPF half of a runtime, and what it asks of it.
//
// An interpreter NAME defines `void NAME_read_frames(struct scratch*, __u64 base)`. It is called
// once in a sample: at the first frame in the interpreter's binary, or where the walk stops short
// of it. The binary's layout is in the scratch, and `base` is where offset 0 of that file would be.
// It calls the two functions below. The agent runs the same code for a thread that is blocked, so
// it may use only what helpers_in_agent.h stands in for.
//
// A JIT NAME defines `__u64 NAME_step(struct scratch*, __u64 address)`. It is called for each frame
// in memory that has no file or in the part of its binary that its layout names, with the process's
// layout in `scratch->jit`. It returns 0 if the code is not its own. Otherwise it returns the
// frame, and puts the rule that leads to the caller in `scratch->rule`; jit.h helps with both. The
// agent runs it too, for the stacks that it finishes.
//
// Either may send messages, whose first word is its kind, to its half in agent/runtimes/NAME.
#pragma once

#ifdef __bpf__
#include "bpf/arch.h"
#include "bpf/common.h"
#else
#include "bpf/runtimes/helpers_in_agent.h"
#endif

PA_INLINE bool has_room_for_interpreted_frame(struct pa_sample* sample) {
  if (sample->interpreted.frame_count < PA_MAX_INTERPRETED_FRAMES) return true;
  cut_stack(sample, PA_CUT_TOO_DEEP);
  return false;
}

// Frames come innermost first.
PA_INLINE void add_interpreted_frame(struct pa_interpreted_stack* stack, __u64 frame) {
  stack->frames[stack->frame_count++ % PA_MAX_INTERPRETED_FRAMES] = frame;
}

// The frames since the last call go below the native frame whose part of the stack holds `anchor`.
PA_INLINE void end_interpreted_run(struct pa_interpreted_stack* stack, __u64 anchor) {
  const __u32 run = stack->run_count++ % PA_MAX_INTERPRETED_RUNS;
  stack->anchors[run] = anchor;
  stack->run_ends[run] = stack->frame_count;
}
