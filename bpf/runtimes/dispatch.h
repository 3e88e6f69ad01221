// Calls the runtimes of pmuagent/runtimes.h for the unwinder. The build writes
// "runtime_programs.h", which includes this folder's header for each name in that list.
#pragma once

#include "bpf/runtimes/interface.h"
#include "runtime_programs.h"

DEFINE_MAP(runtime_layouts, BPF_MAP_TYPE_ARRAY, __u32, struct pa_runtime_layout,
           PA_MAX_RUNTIME_LAYOUTS, 0);

#define SKIP_RUNTIME(name)

VERIFIED_ALONE int read_interpreted_frames(struct scratch* scratch, __u32 layout_index,
                                           __u64 base) {
  const struct pa_runtime_layout* layout = array_entry(&runtime_layouts, layout_index);
  if (!scratch || !layout) return 0;
  scratch->runtime_layout = *layout;
#define READ_FRAMES(name) \
  if (layout->kind == PA_KIND_##name) name##_read_frames(scratch, base);
  PA_FOR_EACH_RUNTIME(READ_FRAMES, SKIP_RUNTIME)
  return 0;
}

// Returns the frame, and leaves its rule in the scratch.
PA_INLINE __u64 step_in_generated_code(struct scratch* scratch, __u64 address) {
  __u64 frame = 0;
#define TRY_STEP(name) \
  if (frame == 0) frame = name##_step(scratch, address);
  PA_FOR_EACH_RUNTIME(SKIP_RUNTIME, TRY_STEP)
  return frame;
}
