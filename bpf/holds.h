// Holds the current thread while the agent does something for it. BPF cannot sleep in a tracepoint,
// so the thread spins while the agent works on another CPU. Unlike SIGSTOP, that leaves no trace.
// A thread that cannot spin is caught instead.
#pragma once

#include "bpf/arch.h"
#include "bpf/common.h"
#include "pmuagent/probes.h"

// By a number that no other hold has. The agent removes the entry to let the thread go on.
DEFINE_MAP(holds, BPF_MAP_TYPE_HASH, __u64, struct pa_hold, 1, 0);

// One for each of the agent's two threads that serve holds.
struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 4096);
} hold_alarms_0 SEC(".maps"), hold_alarms_1 SEC(".maps");

DEFINE_MAP(catchers, BPF_MAP_TYPE_PERF_EVENT_ARRAY, __u32, __u32, 1, 0);  // By CPU.

#define SIGSTOP 19
#define LONGEST_HOLD_NS 200000000ULL

// A copy of all the registers would not fit on the stack.
PA_INLINE __u64 saved_word(int index) {
  __u64 word = 0;
  bpf_probe_read_kernel(&word, sizeof(word), (__u64*)bpf_task_pt_regs(current_task()) + index);
  return word;
}

struct hold_wait {
  __u64 key;
  __u64 start_ns;
  __u64 reason;
};

// A hold for probes gives way if the agent can get no CPU, or is waiting for this one.
static long await_agent(__u32 index, struct hold_wait* wait) {
  const bool spins_for_probes = wait->reason == PA_LOSES_PROBES || wait->reason == PA_NEEDS_PROBES;
  const bool is_for_probes = spins_for_probes || wait->reason == PA_AWAITS_PROBES;
  return !bpf_map_lookup_elem(&holds, &wait->key) || state.holds_are_over ||
         bpf_ktime_get_ns() - wait->start_ns > LONGEST_HOLD_NS ||
         (spins_for_probes && state.changes_breakpoints) ||
         (is_for_probes && state.held_threads > state.spare_cpus);
}

// The agent has a real-time thread on each CPU. It runs before this thread is back in user space,
// and puts the thread of the hold to sleep as its tracer.
PA_INLINE bool have_caught(void* context, struct pa_hold* hold) {
  return bpf_perf_event_output(context, &catchers, BPF_F_CURRENT_CPU, hold, sizeof(*hold)) == 0;
}

// Whether to spin here would leave the agent no CPU, if that many other threads spin.
PA_INLINE bool is_last_cpu_of_agent(__u64 spinners) {
  return state.is_cpu_of_agent[bpf_get_smp_processor_id() % PA_MOST_HOLDING_CPUS] &&
         spinners >= state.spare_cpus;
}

// If the agent has not served the thread by the end, its entry is still there.
PA_INLINE void spin_for_agent(struct pa_hold* hold, struct hold_wait* wait) {
  const __u32 cpu = bpf_get_smp_processor_id() % PA_MOST_HOLDING_CPUS;
  hold->server = state.hold_server_of_cpu[cpu];
  wait->reason = hold->reason;
  wait->start_ns = bpf_ktime_get_ns();
  wait->key = wait->start_ns * PA_MOST_HOLDING_CPUS + cpu;
  if (bpf_map_update_elem(&holds, &wait->key, hold, BPF_NOEXIST)) return;
  if (hold->server == 0) {
    bpf_ringbuf_output(&hold_alarms_0, &wait->key, sizeof(wait->key), 0);
  } else {
    bpf_ringbuf_output(&hold_alarms_1, &wait->key, sizeof(wait->key), 0);
  }
  if (is_last_cpu_of_agent(0)) return;
  add_to(&state.held_threads, 1);
  bpf_loop(1 << 23, await_agent, wait, 0);
  add_to(&state.held_threads, -1);
}

// The program's life depends on this hold, so SIGSTOP is the last resort, though a parent can see
// it. It would come after the SIGTRAP of a breakpoint that has been hit, which a tracer must catch.
PA_INLINE void hold_for_repair(void* context, struct pa_hold* hold) {
  struct hold_wait wait = {};
  if (hold->reason == PA_RUNS_COPY) {
    // While the other CPUs spin, none of them can take the thread over before it is caught.
    if (is_last_cpu_of_agent(state.held_hits) && have_caught(context, hold)) return;
    add_to(&state.held_hits, 1);
    spin_for_agent(hold, &wait);
    add_to(&state.held_hits, -1);
    if (bpf_map_delete_elem(&holds, &wait.key) == 0) have_caught(context, hold);
    return;
  }
  spin_for_agent(hold, &wait);
  if (state.holds_are_over) return;
  hold->is_stopped = 1;
  if (bpf_map_update_elem(&holds, &wait.key, hold, BPF_EXIST) == 0) bpf_send_signal_thread(SIGSTOP);
}

// Only hits depend on this hold, so it must not slow a host whose agent cannot answer. Returns
// whether the agent has taken over, which then counts the thread if it misses hits.
PA_INLINE bool hold_for_probes(void* context, struct pa_hold* hold) {
  struct hold_wait wait = {};
  const bool can_sleep = hold->reason != PA_LOSES_PROBES;
  if (can_sleep && state.changes_breakpoints) hold->reason = PA_AWAITS_PROBES;
  if (state.held_threads < state.spare_cpus && bpf_ktime_get_ns() >= state.holds_resume_ns) {
    spin_for_agent(hold, &wait);
    if (bpf_map_delete_elem(&holds, &wait.key) != 0) return hold->reason == PA_AWAITS_PROBES;
    state.holds_resume_ns = wait.start_ns + 10 * (bpf_ktime_get_ns() - wait.start_ns);
  }
  hold->reason = PA_AWAITS_PROBES;
  return can_sleep && have_caught(context, hold);
}
