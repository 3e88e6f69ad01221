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

// The JIT is the one in the scratch. Returns the frame and leaves its rule there, or returns 0.
VERIFIED_ALONE __u64 call_jit(struct scratch* scratch, __u64 address) {
  if (!scratch) return 0;
#define STEP(name)                                                                \
  if (PA_KIND_##name != PA_KIND_ANONYMOUS && scratch->jit.kind == PA_KIND_##name) \
    return name##_step(scratch, address);
  PA_FOR_EACH_RUNTIME(SKIP_RUNTIME, STEP)
  return 0;
}

PA_INLINE __u64 step_in_generated_code(struct scratch* scratch, __u64 address) {
  scratch->jit_position = 0;
  const __u64 frame = scratch->jit.kind ? call_jit(scratch, address) : 0;
  return frame ? frame : perf_map_step(scratch, address);
}

// For an address at that offset in the binary of the JIT in the scratch.
PA_INLINE __u64 step_in_binary_of_jit(struct scratch* scratch, __u64 address, __u64 offset) {
  const __u64 position = offset - scratch->jit.code_offset;
  if (!scratch->jit.kind || position >= scratch->jit.code_bytes) return 0;
  scratch->jit_position = position + 1;
  return call_jit(scratch, address);
}
