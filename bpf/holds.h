// Holds the current thread while the agent does something for it. BPF cannot sleep in a tracepoint,
// so the thread spins while the agent works on another CPU. Unlike SIGSTOP, that leaves no trace.
#pragma once

#include "bpf/common.h"
#include "pmuagent/probes.h"

// By a number that no other hold has. The agent removes the entry to let the thread go on.
DEFINE_MAP(holds, BPF_MAP_TYPE_HASH, __u64, struct pa_hold, 1, 0);

// One for each of the agent's two threads that serve holds.
struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 4096);
} hold_alarms_0 SEC(".maps"), hold_alarms_1 SEC(".maps");

#define SIGSTOP 19
#define LONGEST_HOLD_NS 200000000ULL

struct hold_wait {
  __u64 key;
  __u64 start_ns;
  __u64 is_for_probes;
};

// A hold for probes gives way if the agent can get no CPU, or is waiting for this one.
static long await_agent(__u32 index, struct hold_wait* wait) {
  return !bpf_map_lookup_elem(&holds, &wait->key) ||
         bpf_ktime_get_ns() - wait->start_ns > LONGEST_HOLD_NS ||
         (wait->is_for_probes &&
          (state.changes_breakpoints || state.held_threads > state.spare_cpus));
}

// Returns whether the agent has served the thread. If not, its entry is still there.
PA_INLINE bool hold_thread(struct pa_hold* hold, struct hold_wait* wait) {
  const __u32 cpu = bpf_get_smp_processor_id() % PA_MOST_HOLDING_CPUS;
  hold->server = state.hold_server_of_cpu[cpu];
  wait->start_ns = bpf_ktime_get_ns();
  wait->key = wait->start_ns * PA_MOST_HOLDING_CPUS + cpu;
  if (bpf_map_update_elem(&holds, &wait->key, hold, BPF_NOEXIST)) return true;
  if (hold->server == 0) {
    bpf_ringbuf_output(&hold_alarms_0, &wait->key, sizeof(wait->key), 0);
  } else {
    bpf_ringbuf_output(&hold_alarms_1, &wait->key, sizeof(wait->key), 0);
  }
  add_to(&state.held_threads, 1);
  bpf_loop(1 << 23, await_agent, wait, 0);
  add_to(&state.held_threads, -1);
  return !bpf_map_lookup_elem(&holds, &wait->key);
}

// The program's life depends on this hold, so SIGSTOP is the last resort, though a parent can see
// it. It takes effect after the system call, which is too late for a breakpoint that has been hit.
PA_INLINE void hold_for_repair(struct pa_hold* hold) {
  struct hold_wait wait = {};
  if (hold_thread(hold, &wait) || hold->reason == PA_RUNS_COPY) return;
  hold->is_stopped = 1;
  if (bpf_map_update_elem(&holds, &wait.key, hold, BPF_EXIST) == 0) bpf_send_signal_thread(SIGSTOP);
}

// Only hits depend on this hold, so it must not slow a host whose agent cannot answer.
PA_INLINE void hold_for_probes(__u32 pid, __u32 tid) {
  struct pa_hold hold = {.reason = PA_NEEDS_PROBES, .pid = pid, .tid = tid};
  struct hold_wait wait = {.is_for_probes = true};
  if (state.held_threads >= state.spare_cpus || bpf_ktime_get_ns() < state.holds_resume_ns) return;
  if (hold_thread(&hold, &wait)) return;
  bpf_map_delete_elem(&holds, &wait.key);
  state.holds_resume_ns = wait.start_ns + 10 * (bpf_ktime_get_ns() - wait.start_ns);
}
