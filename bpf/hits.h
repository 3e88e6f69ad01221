// Tracepoints and probes as events.
#pragma once

#include "bpf/preemption.h"
#include "bpf/sample.h"

// For each system call's entry and then its exit, an evsel id plus one.
DEFINE_MAP(syscall_evsels, BPF_MAP_TYPE_ARRAY, __u32, __u32, 2 * PA_MAX_SYSCALLS, 0);

// A raw tracepoint's program runs after the perf counter has moved, and takes that count.
// Returns what finish_sample does.
PA_INLINE __u32 on_hit(void* context, __u32 evsel_id, enum sample_source source) {
  struct scratch* scratch = take_scratch(SCRATCH_OF_HOOKS);
  if (!scratch) return 0;
  const __u32 copy_bytes =
      collect_deltas(scratch, evsel_id, false) ? take_sample(context, scratch, source) : 0;
  release_scratch(scratch);
  return copy_bytes;
}

// Before Linux 6.10 nothing tells such a program which tracepoint it is on, so each gets its own.
#define RAW_TRACEPOINT_PROGRAM(number)                       \
  PROGRAM_WITH_DEPUTY("?raw_tp", on_raw_tracepoint_##number, \
                      on_hit(context, settings.raw_tracepoint_evsels[number], FROM_KERNEL))
RAW_TRACEPOINT_PROGRAM(0)
RAW_TRACEPOINT_PROGRAM(1)
RAW_TRACEPOINT_PROGRAM(2)
RAW_TRACEPOINT_PROGRAM(3)
RAW_TRACEPOINT_PROGRAM(4)
RAW_TRACEPOINT_PROGRAM(5)
RAW_TRACEPOINT_PROGRAM(6)
RAW_TRACEPOINT_PROGRAM(7)

// A host's other processes must not be slowed, so only those that the user has named wait. A deputy
// does not wait either, because no program would record hits if it were preempted meanwhile.
PA_INLINE void on_syscall(void* context, __u32 number, __u32 is_exit, bool is_deputy) {
  const __u32* entry =
      number < PA_MAX_SYSCALLS ? array_entry(&syscall_evsels, 2 * number + is_exit) : NULL;
  if (!entry || !*entry) return;
  const __u32 copy_bytes = on_hit(context, *entry - 1, FROM_USER_HOOK);
  if (!is_deputy && (settings.only_listed_processes | settings.only_listed_threads))
    let_agent_catch_up(copy_bytes);
}

PA_INLINE __u32 number_of_ending_syscall(const __u64* registers) {
  __u32 number = -1;
  bpf_probe_read_kernel(&number, sizeof(number), registers + WORD_SYSCALL);
  return number;
}

PROGRAM_WITH_DEPUTY("?raw_tp", on_syscall_enter,
                    on_syscall(context, context->args[1], false, is_deputy))
PROGRAM_WITH_DEPUTY("?raw_tp", on_syscall_exit,
                    on_syscall(context, number_of_ending_syscall((void*)context->args[0]), true,
                               is_deputy))

// The programs of classic tracepoints, kprobes and uprobes run before a perf counter would count
// the hit, so BPF counts these hits itself.
PA_INLINE __u32 count_hit(void* context, enum sample_source source) {
  const __u32 evsel_id = bpf_get_attach_cookie(context);
  struct pa_counter* counter = counter_here(evsel_id);
  if (!counter || !counter->armed) return 0;
  add_to(&counter->own_count, 1);
  return settings.keeps_only_totals ? 0 : on_hit(context, evsel_id, source);
}

SEC("?tracepoint")
int on_tracepoint(void* context) {
  stay_on_task_stack(context, &no_tracepoints);
  count_hit(context, FROM_KERNEL);
  return 1;  // 0 would hide the hit from every other tool.
}

SEC("?kprobe")
int on_kprobe(void* context) {
  count_hit(context, FROM_KERNEL);
  return 0;
}

SEC("?kprobe")
int on_uprobe(void* context) {
  stay_on_task_stack(context, &no_probes);
  let_agent_catch_up(count_hit(context, FROM_USER_HOOK));
  return 0;
}
