// The tables in which BPF adds up samples, and the messages in which it hands one to the agent.
#pragma once

#include "pmuagent/counters.h"
#include "pmuagent/cut_reasons.h"
#include "pmuagent/frames.h"
#include "pmuagent/interpreted_stack.h"
#include "pmuagent/registers.h"
#include "pmuagent/return_probes.h"

#define PA_COMM_BYTES 16

// Ids are those of the agent's pid namespace.
struct pa_task {
  __u64 cgroup_id;
  __u64 image;  // Tells apart the programs that have had this pid.
  __u32 pid;
  __u32 tid;  // 0 unless it was asked for.
  char comm[PA_COMM_BYTES];
};

// A context's `data` is the address of a cache line, with these flags in the low bits.
#define PA_CACHE_LINE_BYTES 64
#define PA_DATA_IS_LOAD 1
#define PA_DATA_IS_IN_STACK 2  // That of the sampled thread.
#define PA_DATA_IS_IN_HEAP 4

// What is known of a sample beyond its task and its stack. A field is 0 if it does not apply.
struct pa_context {
  __u64 data;
  __u64 waker;  // A pa_sample_id.
};

// Bit 0 is set, since 0 stands for the context that has nothing in it.
PA_INLINE __u64 pa_context_id(const struct pa_context* context, __u64 seed) {
  if ((context->data | context->waker) == 0) return 0;
  return pa_mix(pa_mix(seed, context->data), context->waker) | 1;
}

struct pa_sum_key {
  __u16 cpu;
  __u16 evsel;
  __u32 step;  // Of the timeline.
  struct pa_task task;
  __u64 stack_id;
  __u64 context_id;
};

PA_INLINE __u32 pa_step_at(__u64 time_ns, __u64 start_ns, __u64 step_ns) {
  return step_ns != 0 && time_ns > start_ns ? (time_ns - start_ns) / step_ns : 0;
}

// Lets a wait refer to the sample of its waker, and a block to that of its allocation. `which` is
// the stack id, or the time of a sample that the agent finishes. Bit 0 is set, so an id never
// equals 0 or PA_WAKER_OUT_OF_SIGHT.
PA_INLINE __u64 pa_sample_id(const struct pa_task* task, __u64 which) {
  return pa_mix(pa_mix(task->image, (__u64)task->pid << 32 | task->tid), which) | 1;
}
#define PA_WAKER_OUT_OF_SIGHT 2  // It is outside the agent's pid namespace.
// A waker's sample has this in the place of an event, and is in no books.
#define PA_WAKER_EVSEL 0xffff

// The stack id of an --exact sum, which holds all that a process counted and has no stack. In its
// key, `task.image` is the process's start time.
#define PA_EXACT_STACK_ID 0

struct pa_sum {
  __u64 value;
  __u64 samples;
  __u64 first_ns;
  __u64 data_offsets;  // A bit for each byte of the cache line at which an access began.
};

// A stack is stored once in a buffer's array of words: this header, then its frames, leaf first.
struct pa_stack_header {
  __u32 frame_count;
  __u32 cut;  // A pa_cut_reason.
};

// How full one of the two buffers is.
struct pa_buffer_use {
  __u64 sums;
  __u64 stack_words;
  __u64 drain_requested;
};

// Each message in the ring begins with a word that holds a pa_frame_kind. PA_MESSAGE_SAMPLE means a
// pa_sample, cut off after its last frame and followed by the copy of the stack. Any other kind
// names the runtime in agent/target/runtimes that gets the message.
#define PA_MESSAGE_SAMPLE PA_KIND_FILE

#define PA_COPY_PAGE_BYTES 4096U
#define PA_COPY_PAGES 17U
#define PA_RED_ZONE_BYTES 128U

struct pa_delta {
  __u64 evsel;
  __u64 value;
};

// A sample that is being taken. If BPF meets code that it has no rules for, the agent gets it.
struct pa_sample {
  __u64 kind;
  __u64 time_ns;
  struct pa_task task;
  __u32 cpu;
  __u32 delta_count;
  struct pa_delta deltas[PA_MAX_MEMBERS];

  struct pa_context context;  // Its `data`, and the offsets, are about the first delta alone.
  __u64 data_offsets;
  struct pa_registers registers;   // Of the first frame that is not yet in `frames`.
  struct pa_file_key missed_file;  // What the kernel has mapped there; zeroes if no file.
  __u64 missed_changed_ns;
  __u64 missed_offset;
  __u32 leaf_only;    // The agent names that frame and goes no further.
  __u32 why_no_copy;  // The pa_cut_reason if the walk stops for lack of a stack, or else 0.
  // The instruction that a precise event blames, unless it is the interrupted one. It is an address
  // until its file is known, and `missed_file` is about it for that long.
  __u64 precise_address;
  __u64 precise_frame;

  __u64 thread_pointer;
  __u64 copy_address;
  __u64 copy_end;
  __u32 copy_bytes;
  __u32 readable_pages;  // A bit for each page of the copy.

  struct pa_interpreted_stack interpreted;
  struct pa_return_probes return_probes;
  // The agent reads a JIT's memory later, when other code may be there. So BPF looks past a miss,
  // and puts the stack pointer and the frame of each JIT frame that it finds after `frames`.
  __u32 has_looked_past_miss;
  __u32 words_past_miss;
  __u32 user_frame_count;
  __u32 wait_key;                // Of a thread that still waits.
  struct pa_stack_header stack;  // Its `cut` is what is known so far.
  __u64 frames[PA_MAX_FRAMES];
};

// Where the copy of the stack begins in `frames`.
PA_INLINE __u32 pa_words_before_copy(const struct pa_sample* sample) {
  return (sample->stack.frame_count + sample->words_past_miss) % PA_MAX_FRAMES;
}

// The first reason stands.
PA_INLINE void cut_stack(struct pa_sample* sample, enum pa_cut_reason reason) {
  if (sample->stack.cut == PA_WHOLE) sample->stack.cut = reason;
}

// A thread that is off the CPU.
struct pa_wait {
  __u64 since_ns;  // 0 while it runs.
  __u64 woken_ns;  // 0 while it sleeps.
  __u64 waker;     // A pa_sample_id, or 0.
};

// The size of the record for a thread that is still waiting: a pa_sample with room for kernel
// frames only.
#define PA_OPEN_WAIT_BYTES (__builtin_offsetof(struct pa_sample, frames) + PA_MAX_KERNEL_FRAMES * 8)
