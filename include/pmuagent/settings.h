// What the agent tells the BPF programs. It writes `pa_settings` once, before it loads them, so
// that the verifier can drop the code that a run does not use.
#pragma once

#include "pmuagent/calls.h"
#include "pmuagent/samples.h"

#define PA_MAX_RAW_TRACEPOINTS 8
#define PA_MAX_SYSCALLS 1024
#define PA_MAX_SCRATCHES_PER_CPU 5

#define PA_PID_LIMIT (4U << 20)  // The kernel's PID_MAX_LIMIT.

// A glob as a set of states, one bit each: state N has matched N of its characters.
struct pa_glob {
  __u16 accepts[256];  // For each byte, the states that it moves on to the next one.
  __u16 loops;         // The states that a star follows.
  __u16 final_state;   // 0 if there is no glob.
};

PA_INLINE bool pa_glob_matches(const volatile struct pa_glob* glob, const char* comm) {
  __u32 states = 1;
  for (int i = 0; i < PA_COMM_BYTES - 1 && comm[i]; i++) {
    states = (states & glob->accepts[(__u8)comm[i]]) << 1 | (states & glob->loops);
  }
  return (states & glob->final_state) != 0;
}

// Fixed before the programs are loaded.
struct pa_settings {
  __u32 evsel_count;
  __u32 only_listed_processes;
  __u32 only_listed_threads;
  __u32 scratches_per_cpu;
  __u64 only_one_cgroup;
  __u32 keep_tid;
  __u32 frame_pointers_only;
  __u32 sum_capacity;
  __u32 stack_word_capacity;
  __u64 rule_arena_words;  // A power of two.
  __u64 rule_cache_bits;
  __u64 ring_bytes;
  __u64 hash_seed;
  __u64 address_mask;
  __u64 step_ns;  // Of the timeline; 0 for none.
  struct pa_glob comm;

  // The pa_evsel_flags that no evsel has. The verifier then skips the code for them.
  __u32 unused_flags;
  __u32 measures_itself;
  __u32 counts_exactly;
  __u32 keeps_only_totals;
  __u32 carries_counts;
  __u32 has_contexts;
  __u32 has_wakers;
  __u32 follows_waits;
  __u32 follows_allocations;
  __u32 has_uprobes;
  __u32 has_deputies;
  __u32 leaves_out_children;
  __u32 traced_function_count;
  __u32 call_member_count;
  // These are evsel ids.
  __u16 call_members[PA_MAX_CALL_MEMBERS];
  __u16 raw_tracepoint_evsels[PA_MAX_RAW_TRACEPOINTS];
  __u16 sleep_evsel;
  __u16 run_queue_evsel;
  __u16 allocated_evsel;
};

PA_INLINE bool pa_is_half_full(const struct pa_buffer_use* use,
                               const volatile struct pa_settings* settings) {
  return use->sums >= settings->sum_capacity / 2 ||
         use->stack_words >= settings->stack_word_capacity / 2;
}

#define PA_MOST_HOLDING_CPUS 1024

// Changed while they run.
struct pa_state {
  __u32 active_buffer;
  __u32 pid_awaiting_exec;  // COMMAND, which becomes a target at its exec.
  __u64 pid_namespace;      // The agent's, and its depth.
  __u64 pid_level;
  struct pa_buffer_use use[2];
  struct pa_file_key identified_file;
  __u64 identified_changed_ns;
  __u64 target_cgroup;  // A service gets a new one, at the same path, each time it starts.
  // The agent adds one when it removes a file from `files`, which invalidates cached mappings.
  __u64 files_withdrawn;
  __u64 started_ns;
  __u64 traces_calls;
  __u32 agent_pid;
  __u32 forker_pid;  // It starts the agent's parsers.
  __u64 command_pid;
  __u64 probe_event_id;  // The tracepoint of the first uprobe, once the target has it.
  __u64 ends_without_probes;
  __u8 hold_server_of_cpu[PA_MOST_HOLDING_CPUS];
  __u8 is_cpu_of_agent[PA_MOST_HOLDING_CPUS];
  __u64 held_threads;
  __u64 held_hits;            // Those of them that have hit a copied breakpoint.
  __u64 spare_cpus;           // So many threads can be held without starving the agent.
  __u64 holds_resume_ns;      // After a hold for probes that the agent has not served.
  __u64 changes_breakpoints;  // The agent is in a call that waits for every CPU.
  __u64 drops_probes;         // Its next look will take them out of a process.
  __u64 holds_are_over;       // Nobody would let a stopped thread go on.
  __u64 unseen_allocations;
  __u64 live_block_count;
  __u64 untracked_bytes;  // Of the sampled blocks that found no room among the live ones.
  __u64 waits_without_room;
  __u64 missed_switches;
  __u64 busy_maps;          // How often a sample found a map's lock held.
  __u64 needs_periods;      // The agent has to look at the counters and the limit.
  __u64 asked_for_look_ns;  // See pa_needs_a_look.
  char kernel_name[600];    // The longest symbol and the longest module.
};
