// Gives the deltas in the scratch the current stack, whatever kind of program has collected them.
#pragma once

#include "bpf/handover.h"
#include "bpf/tables.h"
#include "bpf/unwinder.h"

enum sample_source {
  FROM_KERNEL,
  FROM_USER_HOOK,      // A probe or a system call, whose kernel frames say nothing.
  FROM_USER_OVERFLOW,  // Its registers are already in the scratch.
};

// `bytes` is what a helper returned for the start of the sample's frames.
VERIFIED_ALONE int mark_kernel_frames(struct scratch* scratch, long bytes) {
  if (!scratch) return 0;
  struct pa_sample* sample = &scratch->sample;
  sample->stack.frame_count = bytes > 0 ? (__u64)bytes / 8 : 0;
  // Firmware runs at low addresses, which must not pass for frames of another kind.
  for (__u32 i = 0; i < PA_MAX_KERNEL_FRAMES && i < sample->stack.frame_count; i++) {
    sample->frames[i] |= PA_FRAME_KERNEL;
    scratch->stack_hash = pa_mix(scratch->stack_hash, sample->frames[i]);
  }
  sample->kernel_stack_cut = bytes <= 0 || bytes == PA_MAX_KERNEL_FRAMES * 8;
  return 0;
}

PA_INLINE void begin_sample(struct pa_sample* sample, __u64 now) {
  sample->time_ns = now;
  sample->cpu = bpf_get_smp_processor_id();
  sample->stack.frame_count = 0;
  sample->user_frame_count = 0;
  sample->kernel_stack_cut = false;
  __builtin_memset(&sample->python, 0, offsetof(struct pa_python_stack, anchors));
}

VERIFIED_ALONE int finish_sample(struct scratch* scratch, int source) {
  if (!scratch) return 0;
  struct pa_sample* sample = &scratch->sample;
  struct task_struct* task = current_task();
  describe_task(task, &sample->task);
  int outcome = WALK_COMPLETE;
  if (has_user_stack(task)) {
    if (source != FROM_USER_OVERFLOW) copy_saved_registers(task, scratch);
    load_user_registers(task, scratch);
    if (task->utask) undo_probe_of_leaf(scratch, source == FROM_KERNEL);
    // Some workers never enter user mode.
    if (sample->registers.pc != 0) outcome = walk_user_stack(scratch);
  }
  if (outcome == WALK_MISSED && hand_over_sample(scratch)) return 0;
  sample->stack.complete =
      outcome == WALK_COMPLETE && !sample->kernel_stack_cut && !sample->python.cut;
  add_sample(scratch);
  return 0;
}

PA_INLINE void take_sample(void* context, struct scratch* scratch, enum sample_source source) {
  begin_sample(&scratch->sample, bpf_ktime_get_ns());
  scratch->stack_hash = settings.hash_seed;
  if (source == FROM_KERNEL) {
    mark_kernel_frames(scratch,
                       bpf_get_stack(context, scratch->sample.frames, PA_MAX_KERNEL_FRAMES * 8, 0));
  }
  if (settings.frame_pointers_only) {
    const long bytes = bpf_get_stack(context, scratch->frame_pointer_stack,
                                     sizeof(scratch->frame_pointer_stack), BPF_F_USER_STACK);
    scratch->frame_pointer_count = bytes > 0 ? (__u64)bytes / 8 : 0;
  }
  finish_sample(scratch, source);
}
