// Keeps programs right on kernels that preempt them, so that another task runs on their CPU before
// they have ended.
#pragma once

#include "bpf/common.h"

// The kernel lets only programs of one type use such a table.
DEFINE_MAP(no_probes, BPF_MAP_TYPE_PROG_ARRAY, __u32, __u32, 1, 0);
DEFINE_MAP(no_tracepoints, BPF_MAP_TYPE_PROG_ARRAY, __u32, __u32, 1, 0);

// From Linux 6.13 on, a tracing program gets a private stack, of which each CPU has one. Nothing
// stops a second task from running a uprobe's program while the first is preempted in it. The two
// then overwrite each other's variables and pointers, which can crash the kernel. A program with a
// tail call gets no private stack, and a tail call into an empty table does nothing.
PA_INLINE void stay_on_task_stack(void* context, void* no_programs) {
  bpf_tail_call(context, no_programs, 0);
}

#define MOST_DEPUTIES 32

// The task that is in each program with a deputy on this CPU, or 0.
DEFINE_MAP(running_tasks, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, __u64, MOST_DEPUTIES, 0);

// From Linux 7.0 on, a raw tracepoint's program can be preempted too, and until it goes on the
// kernel skips it for every other task on that CPU. So a second program, its deputy, is on the same
// tracepoint and does the work for those tasks. BpfObject loads and attaches the two together.
// Where the kernel holds a spinlock, as in the scheduler, a program needs no deputy.
// `work` can read `is_deputy`.
#define PROGRAM_WITH_DEPUTY(section, name, work) NUMBERED_PROGRAMS(section, name, __COUNTER__, work)
#define NUMBERED_PROGRAMS(section, name, slot, work)                                   \
  _Static_assert((slot) < MOST_DEPUTIES, "running_tasks is too small");                \
  SEC(section)                                                                         \
  int name(struct bpf_raw_tracepoint_args* context) {                                  \
    enum { is_deputy = false };                                                        \
    __u64* running = settings.has_deputies ? array_entry(&running_tasks, slot) : NULL; \
    if (running) *running = bpf_get_current_task();                                    \
    work;                                                                              \
    if (running) *running = 0;                                                         \
    return 0;                                                                          \
  }                                                                                    \
  SEC(section)                                                                         \
  int name##_deputy(struct bpf_raw_tracepoint_args* context) {                         \
    enum { is_deputy = true };                                                         \
    const __u64* running = array_entry(&running_tasks, slot);                          \
    if (running && *running != 0 && *running != bpf_get_current_task()) work;          \
    return 0;                                                                          \
  }
