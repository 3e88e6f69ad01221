// What the unwinder offers the BPF half of a runtime, and what it asks of it.
//
// An interpreter NAME defines `void NAME_read_frames(struct scratch*, __u64 base)`. It is called
// once in a sample: before the walk, or in a process's first sample at the first frame in the
// interpreter's binary. The binary's layout is in the scratch, and `base` is where offset 0 of that
// file would be. It calls the functions below. The agent runs the same code for a thread that is
// blocked, so it may use only what helpers_in_agent.h stands in for.
//
// A JIT NAME defines `__u64 NAME_step(struct scratch*, __u64 address)`. It is called for each frame
// in memory that has no file or in the part of its binary that its layout names, with the process's
// layout in `scratch->jit`. It returns 0 if the code is not its own. Otherwise it returns the
// frame, and puts the rule that leads to the caller in `scratch->rule`; jit.h helps with both. The
// agent runs it too, for the stacks that it finishes.
//
// Older kernels allow calls only eight deep, which leaves three levels of VERIFIED_ALONE functions
// below a JIT's. `scripts/test guests` finds out.
//
// Either may send messages, whose first word is its kind, to its half in
// agent/target/runtimes/NAME.
#pragma once

#ifdef __bpf__
#include "bpf/arch.h"
#include "bpf/common.h"
#else
#include "bpf/runtimes/helpers_in_agent.h"
#endif

#include "pmuagent/thread_locals.h"

PA_INLINE __u32 user_u32(__u64 address) {
  __u32 number;
  bpf_probe_read_user(&number, sizeof(number), (void*)address);
  return number;
}

PA_INLINE __u8 user_byte(__u64 address) {
  __u8 byte;
  bpf_probe_read_user(&byte, sizeof(byte), (void*)address);
  return byte;
}

// 0 if it is not known.
PA_INLINE __u64 register_of(const struct pa_registers* registers, const int number) {
  if (!(registers->known >> number & 1)) return 0;
  const __u64 value = registers->values[number];
  return registers->spilled >> number & 1 ? user_word(value) : value;
}

// The start of a binary's thread-local variables in this thread.
PA_INLINE __u64 find_thread_locals(const struct pa_thread_locals* locals, __u64 base) {
  const __u64 loaded = locals->kind != PA_LOCALS_AT_OFFSET ? user_word(base + locals->slot) : 0;
  if (locals->kind != PA_LOCALS_BY_MODULE) return thread_pointer() + loaded + locals->offset;
  return user_word(user_word(thread_pointer() + 8) + loaded * locals->vector_entry_bytes);
}

// For an interpreter that gives no anchors.
PA_INLINE void describe_interpreter(struct pa_interpreted_stack* stack, __u64 base,
                                    const struct pa_interpreter_code* code) {
  stack->base = base;
  stack->code = *code;
}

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
// With no anchor they go below the next frame of the interpreter's loop.
PA_INLINE void end_interpreted_run(struct pa_interpreted_stack* stack, __u64 anchor) {
  if (stack->run_count >= PA_MAX_INTERPRETED_RUNS) return;
  const __u32 run = stack->run_count++ % PA_MAX_INTERPRETED_RUNS;
  stack->anchors[run] = anchor;
  stack->run_ends[run] = stack->frame_count;
}

// For a reader that stops short of the outermost frame. It keeps the run that it was in.
PA_INLINE void cut_interpreted_frames(struct pa_sample* sample) {
  end_interpreted_run(&sample->interpreted, 0);
  cut_stack(sample, PA_CUT_TOO_DEEP);
}

// Ends the outermost run, whose frames are left out if the native stack has no place for them.
PA_INLINE void end_optional_interpreted_run(struct pa_interpreted_stack* stack) {
  stack->optional_runs = 1;
  end_interpreted_run(stack, 0);
}
