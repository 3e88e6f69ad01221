// Calls the runtimes of pmuagent/runtimes.h for the unwinder. The build writes
// "runtime_programs.h", which includes this folder's header for each name in that list.
#pragma once

#include "bpf/runtimes/interface.h"
#include "runtime_programs.h"

#define SKIP_RUNTIME(name)

// The interpreter is the one whose layout is in the scratch.
PA_INLINE void call_interpreter(struct scratch* scratch, __u64 base) {
#define READ_FRAMES(name) \
  if (scratch->runtime_layout.kind == PA_KIND_##name) name##_read_frames(scratch, base);
  PA_FOR_EACH_RUNTIME(READ_FRAMES, SKIP_RUNTIME)
}

// Returns the frame, and leaves its rule in the scratch.
PA_INLINE __u64 step_in_generated_code(struct scratch* scratch, __u64 address) {
  __u64 frame = 0;
#define TRY_STEP(name) \
  if (frame == 0) frame = name##_step(scratch, address);
  PA_FOR_EACH_RUNTIME(SKIP_RUNTIME, TRY_STEP)
  return frame;
}
