// An interpreter's frames, read in one go and waiting to be placed among the native ones. BPF fills
// it in, and whichever unwinder then walks the native stack takes the frames out.
#pragma once

#include "pmuagent/frames.h"

#define PA_MAX_INTERPRETED_FRAMES 256
#define PA_MAX_INTERPRETED_RUNS 128

// A run is the frames that one call of the interpreter's loop executes, innermost first. Its anchor
// is an address inside that call's native frame.
struct pa_interpreted_stack {
  __u32 frame_count;
  __u32 run_count;
  __u32 frames_placed;
  __u32 runs_placed;
  __u64 anchors[PA_MAX_INTERPRETED_RUNS];
  __u32 run_ends[PA_MAX_INTERPRETED_RUNS];
  __u64 frames[PA_MAX_INTERPRETED_FRAMES];
};

// Takes the next run if its anchor is below `caller_sp`, and so in the native frame that was just
// unwound. Returns the index up to which `frames` should now be placed.
PA_INLINE __u32 pa_take_interpreted_run(struct pa_interpreted_stack* stack, __u64 caller_sp) {
  const __u32 run = stack->runs_placed % PA_MAX_INTERPRETED_RUNS;
  if (stack->runs_placed >= stack->run_count || stack->anchors[run] >= caller_sp)
    return stack->frames_placed;
  stack->runs_placed++;
  return stack->run_ends[run];
}
