// Takes the current stack for the counter deltas in the scratch buffer. Then it adds the sample to
// the sum tables, or sends it to the agent if unwind rules are missing. Overflows, tracepoints,
// probes and waits all end here.
#pragma once

#include "bpf/handover.h"
#include "bpf/kernel_entry.h"
#include "bpf/tables.h"
#include "bpf/unwinder.h"

enum sample_source {
  FROM_KERNEL,
  FROM_KERNEL_NMI,     // The interrupted registers are in the scratch.
  FROM_USER_HOOK,      // A probe or a system call, whose kernel frames say nothing.
  FROM_USER_OVERFLOW,  // Its registers are already in the scratch.
};

// A precise event's call chain comes with perf's markers, such as PERF_CONTEXT_KERNEL.
PA_INLINE bool is_context_marker(__u64 word) { return word >= -4095ULL; }

// Tags the addresses that a stack helper has written to sample->frames as kernel frames, and hashes
// them. `bytes` is that helper's return value.
VERIFIED_ALONE int mark_kernel_frames(struct scratch* scratch, long bytes) {
  if (!scratch) return 0;
  struct pa_sample* sample = &scratch->sample;
  const __u64 count = bytes > 0 ? (__u64)bytes / 8 : 0;
  for (__u32 i = 0; i < PA_MAX_KERNEL_FRAMES && i < count; i++) {
    // Firmware runs at low addresses, which must not pass for frames of another kind.
    const __u64 address = sample->frames[i];
    if (i != 0 || !is_context_marker(address)) push_frame(scratch, address | PA_FRAME_KERNEL);
  }
  if (bytes <= 0 || bytes == PA_MAX_KERNEL_FRAMES * 8) cut_stack(sample, PA_CUT_KERNEL_STACK);
  return 0;
}

PA_INLINE void begin_sample(struct scratch* scratch, __u64 now) {
  struct pa_sample* sample = &scratch->sample;
  scratch->stack_hash = settings.hash_seed;
  sample->time_ns = now;
  sample->cpu = bpf_get_smp_processor_id();
  sample->stack.frame_count = 0;
  sample->user_frame_count = 0;
  sample->has_looked_past_miss = sample->words_past_miss = 0;
  sample->stack.cut = PA_WHOLE;
  sample->context = (struct pa_context){};
  sample->data_offsets = 0;
  sample->precise_address = sample->precise_frame = 0;
  __builtin_memset(&sample->interpreted, 0, offsetof(struct pa_interpreted_stack, anchors));
}

PA_INLINE void read_kernel_stack(void* context, struct scratch* scratch) {
  mark_kernel_frames(scratch,
                     bpf_get_stack(context, scratch->sample.frames, PA_MAX_KERNEL_FRAMES * 8, 0));
}

PA_INLINE void read_frame_pointers(void* context, struct scratch* scratch) {
  if (!settings.frame_pointers_only) return;
  const long bytes = bpf_get_stack(context, scratch->frame_pointer_stack,
                                   sizeof(scratch->frame_pointer_stack), BPF_F_USER_STACK);
  scratch->frame_pointer_count = bytes > 0 ? (__u64)bytes / 8 : 0;
  scratch->first_frame_pointer = is_context_marker(scratch->frame_pointer_stack[0]);
}

// Returns whether the sample has the thread's user registers now.
PA_INLINE bool take_user_registers(struct task_struct* task, struct scratch* scratch, int source) {
  int place = source == FROM_USER_OVERFLOW ? REGISTERS_REBUILT : REGISTERS_SAVED;
  if (source == FROM_KERNEL_NMI && !(settings.unused_flags & PA_EVSEL_HARDWARE)) {
    place = find_user_registers(scratch);
    // The kernel has followed the frame pointers from the stale registers.
    if (place == REGISTERS_UNKNOWN || (place != REGISTERS_SAVED && settings.frame_pointers_only)) {
      struct pa_scratch_status* status = status_of(scratch);
      if (status) status->cut_in_kernel_entry++;
      cut_stack(&scratch->sample, PA_CUT_KERNEL_ENTRY);
      return false;
    }
  }
  if (place == REGISTERS_SAVED) copy_saved_registers(task, scratch);
  load_user_registers(task, scratch);
  if (task->utask) undo_probe_of_leaf(scratch, source <= FROM_KERNEL_NMI);
  return true;
}

// Returns the size of the stack's copy if one has gone to the agent, and otherwise 0.
VERIFIED_ALONE int finish_sample(struct scratch* scratch, int source) {
  if (!scratch) return 0;
  struct pa_sample* sample = &scratch->sample;
  struct task_struct* task = current_task();
  describe_task(task, &sample->task);
  // Some kernel workers have a process's memory and never enter user mode, so their pc is 0.
  if (has_user_stack(task) && take_user_registers(task, scratch, source) &&
      sample->registers.pc != 0) {
    const enum walk_outcome outcome = walk_user_stack(scratch);
    if (outcome == WALK_MISSED && hand_over_sample(scratch)) {
      scratch->stack_hash = sample->time_ns;
      return sample->copy_bytes;
    }
    push_interpreted_frames(
        scratch, pa_take_last_interpreted_frames(&sample->interpreted, outcome == WALK_COMPLETE));
  }
  if (sample->precise_frame) {
    push_frame(scratch, PA_FRAME_PRECISE_FOLLOWS);
    push_frame(scratch, sample->precise_frame);
  }
  add_sample(scratch);
  return 0;
}

// Of the sample that finish_sample has just had.
PA_INLINE __u64 name_of_sample(const struct scratch* scratch) {
  return pa_sample_id(&scratch->sample.task, scratch->stack_hash);
}

// For a tracepoint or a probe. Returns what finish_sample does.
PA_INLINE __u32 take_sample(void* context, struct scratch* scratch, enum sample_source source) {
  begin_sample(scratch, bpf_ktime_get_ns());
  if (source == FROM_KERNEL) read_kernel_stack(context, scratch);
  read_frame_pointers(context, scratch);
  return finish_sample(scratch, source);
}
