// Lets the agent run a runtime's BPF half, for a stack that BPF did not finish and for a thread
// that is blocked. BPF reads only the memory of the thread that runs it.
#pragma once

#include "pmuagent/samples.h"

// Memory that may hold a JIT's code.
struct pa_jit_range {
  __u64 start;
  __u64 end;
  __u64 file_offset;
  bool is_binary;  // The JIT's own. Otherwise it has no file.
};

struct pa_thread_access {
  void* context;
  bool (*read)(void* context, __u64 address, void* bytes, __u64 count);
  // For the words that an unwind step reads, which are on a stack.
  bool (*read_stack)(void* context, __u64 address, void* bytes, __u64 count);
  void (*send)(void* context, const void* message, __u64 count);
};

#ifdef __cplusplus
extern "C" {
#endif

// Fills in the sample's interpreted frames. bpf/runtimes/interface.h explains `base`.
void pa_read_blocked_thread(const struct pa_thread_access* access,
                            const struct pa_runtime_layout* layout, __u64 base,
                            struct pa_sample* sample);

// Adds frames to the sample and moves its registers on, for as long as the code is the JIT's.
// Returns false if the stack ends there; the sample then says whether it is cut. An empty range
// ends `ranges`. Each frame's stack pointer goes into `stack_pointers`, unless that is null.
bool pa_walk_generated_code(const struct pa_thread_access* access,
                            const struct pa_runtime_layout* jit, const struct pa_jit_range* ranges,
                            struct pa_sample* sample, __u64* stack_pointers);

// The frame of an instruction that a precise event blames, or 0 if it is not the JIT's.
__u64 pa_frame_in_generated_code(const struct pa_thread_access* access,
                                 const struct pa_runtime_layout* jit,
                                 const struct pa_sample* sample, __u64 address);

#ifdef __cplusplus
}
#endif
