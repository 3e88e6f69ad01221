// Holds the current thread while the agent does something for it. BPF cannot sleep in a tracepoint,
// so the thread spins while the agent works on another CPU. Unlike SIGSTOP, that leaves no trace.
#pragma once

#include "bpf/common.h"
#include "pmuagent/probes.h"

// By the kernel's id of the held thread. The agent removes the entry to let it go on.
DEFINE_MAP(holds, BPF_MAP_TYPE_HASH, __u32, struct pa_hold, 1, 0);

// One for each of the agent's two threads that serve holds.
struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 4096);
} hold_alarms_0 SEC(".maps"), hold_alarms_1 SEC(".maps");

#define SIGSTOP 19
#define LONGEST_HOLD_NS 200000000ULL

struct hold_wait {
  __u64 deadline_ns;
  __u32 tid;
  __u32 is_for_probes;
};

// The kernel cannot put in breakpoints while a thread spins, so a hold for probes gives way.
static long await_agent(__u32 index, struct hold_wait* wait) {
  return !bpf_map_lookup_elem(&holds, &wait->tid) || bpf_ktime_get_ns() > wait->deadline_ns ||
         (wait->is_for_probes && state.changes_breakpoints);
}

// Returns whether the agent has served the thread. If not, its entry is still there.
PA_INLINE bool hold_thread(struct pa_hold* hold) {
  hold->cpu = bpf_get_smp_processor_id();
  struct hold_wait wait = {bpf_ktime_get_ns() + LONGEST_HOLD_NS, bpf_get_current_pid_tgid(),
                           hold->reason == PA_NEEDS_PROBES};
  if (bpf_map_update_elem(&holds, &wait.tid, hold, BPF_NOEXIST)) return true;
  bpf_ringbuf_output(&hold_alarms_0, &wait.tid, sizeof(wait.tid), 0);
  bpf_ringbuf_output(&hold_alarms_1, &wait.tid, sizeof(wait.tid), 0);
  add_to(&state.held_threads, 1);
  bpf_loop(1 << 23, await_agent, &wait, 0);
  add_to(&state.held_threads, -1);
  return !bpf_map_lookup_elem(&holds, &wait.tid);
}

// The program's life depends on this hold, so SIGSTOP is the last resort, though a parent can see
// it. It takes effect after the system call, which is too late for a breakpoint that has been hit.
PA_INLINE void hold_for_repair(struct pa_hold* hold) {
  if (hold_thread(hold) || hold->reason == PA_RUNS_COPY) return;
  const __u32 tid = bpf_get_current_pid_tgid();
  hold->is_stopped = 1;
  if (bpf_map_update_elem(&holds, &tid, hold, BPF_EXIST) == 0) bpf_send_signal_thread(SIGSTOP);
}

// Only hits depend on this hold, so it must not slow a host whose agent cannot answer.
PA_INLINE void hold_for_probes(__u32 pid, __u32 tid) {
  struct pa_hold hold = {.reason = PA_NEEDS_PROBES, .pid = pid, .tid = tid};
  const __u64 start_ns = bpf_ktime_get_ns();
  if (state.held_threads >= state.spare_cpus || start_ns < state.holds_resume_ns ||
      hold_thread(&hold))
    return;
  const __u32 own_tid = bpf_get_current_pid_tgid();
  bpf_map_delete_elem(&holds, &own_tid);
  state.holds_resume_ns = start_ns + 10 * (bpf_ktime_get_ns() - start_ns);
}
