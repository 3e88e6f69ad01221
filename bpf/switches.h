// Runs at context switches. It reads the counters, so that the counts of a time slice go to the
// task that ran in it (--exact and :S). It also starts the timing of waits, and keeps the counts of
// traced calls per thread.
#pragma once

#include "bpf/calls.h"
#include "bpf/counters.h"
#include "bpf/tables.h"
#include "bpf/waits.h"

// A process can be reaped, and so lose its pid, before it has left the CPU for the last time.
struct exiting_task {
  __u64 kernel_id;
  __u64 task_class;
  struct pa_task process;
};
DEFINE_MAP(exiting_tasks, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct exiting_task, 1, 0);

struct time_slice {
  struct pa_task process;
  int task_class;
  int leaves_cpu;
  int is_dead;
  int has_several_tasks;  // A switch was missed, so nobody knows whose its counts are.
};

// Returns whether a switch has been missed since the last call.
PA_INLINE bool expect_task(__u64 next) {
  const bool missed = is_task_unexpected();
  __u64* expected = array_entry(&expected_tasks, 0);
  if (expected) *expected = next;
  if (missed) add_to(&state.missed_switches, 1);
  return missed;
}

// `stat` takes no samples, so whole time slices make up its books.
PA_INLINE void enter_in_totals(const struct time_slice* slice, struct pa_counter* counter,
                               __u64 gain) {
  add_to(&counter->last, gain);
  if (slice->task_class == TASK_TARGET) {
    add_to(slice->has_several_tasks ? &counter->lost : &counter->attributed, gain);
  } else {
    add_to(entry_for(counter, slice->task_class), gain);
  }
}

PA_INLINE void add_exact_count(const struct time_slice* slice, __u32 evsel_id,
                               struct pa_counter* counter, __u64 reading) {
  const __u64 gain = pa_take_gain(&counter->exact_last, reading, -1ULL);
  if (settings.keeps_only_totals) return enter_in_totals(slice, counter, gain);
  if (gain == 0 || slice->task_class != TASK_TARGET) return;
  const struct pa_sum_key key = {bpf_get_smp_processor_id(), evsel_id, 0, slice->process,
                                 PA_EXACT_STACK_ID};
  if (slice->has_several_tasks || !add_to_sum(active_buffer(), &key, gain, 0))
    add_to(&counter->exact_lost, gain);
}

// Saves what a thread has counted since its last sample, for its next sample on any CPU. Until then
// the count is recorded as unsampled.
PA_INLINE void carry_count(const struct time_slice* slice, __u32 evsel_id,
                           struct pa_counter* counter, __u64 reading) {
  const __u64 key = carry_key(evsel_id);
  __u64 gain = pa_take_gain(&counter->last, reading, -1ULL);
  if (slice->is_dead) bpf_map_delete_elem(&carried, &key);
  if (slice->task_class != TASK_TARGET && !slice->has_several_tasks) {
    add_to(entry_for(counter, slice->task_class), gain);
    return;
  }
  gain += __sync_lock_test_and_set(&counter->pending, 0);
  add_to(&counter->unsampled, gain);
  if (gain == 0 || slice->is_dead || slice->has_several_tasks) return;
  __u64* earlier = bpf_map_lookup_elem(&carried, &key);
  if (earlier) {
    add_to(earlier, gain);
  } else {
    bpf_map_update_elem(&carried, &key, &gain, BPF_NOEXIST);
  }
}

static long end_slice_of(__u32 evsel_id, const struct time_slice* slice) {
  const struct pa_evsel* evsel = array_entry(&evsels, evsel_id);
  struct pa_counter* counter = counter_here(evsel_id);
  if (!evsel || !counter || !(evsel->flags & (PA_EVSEL_EXACT | PA_EVSEL_CARRIED))) return 0;
  const __u64 reading = reading_of(evsel_id);
  if (settings.counts_exactly && (evsel->flags & PA_EVSEL_EXACT))
    add_exact_count(slice, evsel_id, counter, reading);
  if (settings.carries_counts && (evsel->flags & PA_EVSEL_CARRIED) && slice->leaves_cpu)
    carry_count(slice, evsel_id, counter, reading);
  return 0;
}

PA_INLINE void describe_current_process(struct time_slice* slice) {
  struct task_struct* task = current_task();
  const struct exiting_task* exiting = array_entry(&exiting_tasks, 0);
  if (exiting && (task->flags & PF_EXITING) && exiting->kernel_id == bpf_get_current_pid_tgid()) {
    slice->process = exiting->process;
    slice->task_class = exiting->task_class;
    return;
  }
  slice->task_class = classify_task(&slice->process, CURRENT_TASK);
  if (slice->task_class != TASK_TARGET || !settings.counts_exactly) return;
  slice->process.tid = 0;
  slice->process.cgroup_id = bpf_get_current_cgroup_id();
  slice->process.image = task->group_leader->start_time;
  read_comm(task->group_leader, &slice->process);
}

// The caller must hold a scratch buffer: the agent waits for those to be released before it drains
// the sum tables.
PA_INLINE void end_slice(struct time_slice* slice, __u64 next_task) {
  describe_current_process(slice);
  if (!settings.counts_exactly && !settings.carries_counts) return;
  slice->has_several_tasks = expect_task(next_task);
  bpf_loop(settings.evsel_count, end_slice_of, slice, 0);
  request_drain_if_half_full(active_buffer());
}

// Runs in the task that leaves.
SEC("?raw_tp")
int on_switch(struct bpf_raw_tracepoint_args* context) {
  const bool was_preempted = (__u8)context->args[0];
  const __u64 next = context->args[2];
  const __u32 task_state = context->args[3];
  const __u32 tid = bpf_get_current_pid_tgid();
  struct time_slice slice = {.leaves_cpu = true,
                             .is_dead = !was_preempted && (task_state & TASK_DEAD)};
  const struct scratch* scratch = take_scratch(SCRATCH_OF_SCHEDULER);
  if (!scratch) return 0;
  end_slice(&slice, next);
  if (settings.follows_waits) {
    if (slice.is_dead) {
      bpf_map_delete_elem(&waits, &tid);
    } else if (slice.task_class == TASK_TARGET && waits_matter(current_task())) {
      begin_wait(tid, was_preempted || task_state == 0, bpf_ktime_get_ns(), BPF_ANY);
    }
  }
  if (settings.traced_function_count) {
    move_offsets(CURRENT_TASK, true);
    move_offsets(next, false);
    if (slice.is_dead) forget_calling_thread(tid);
  }
  release_scratch(scratch);
  return 0;
}

PA_INLINE bool is_every_task_a_target(void) {
  return state.pid_level == 0 && !settings.only_listed_processes && !settings.only_listed_threads &&
         !settings.only_one_cgroup && !settings.comm.final_state;
}

// Runs in the task that was switched in, from Linux 6.16 on. If on_switch missed that switch, this
// starts the task's time slice instead.
SEC("?raw_tp")
int on_resume(void* context) {
  if (settings.traced_function_count) move_offsets(CURRENT_TASK, false);
  if ((settings.counts_exactly || settings.carries_counts) && expect_task(CURRENT_TASK)) {
    struct time_slice slice = {.task_class = is_every_task_a_target() ? TASK_TARGET : TASK_FILTERED,
                               .leaves_cpu = true,
                               .has_several_tasks = true};
    bpf_loop(settings.evsel_count, end_slice_of, &slice, 0);
  }
  return settings.follows_waits ? end_wait(context) : 0;
}

SEC("?raw_tp")
int on_exit(void* context) {
  struct time_slice slice = {};
  struct exiting_task* exiting = array_entry(&exiting_tasks, 0);
  const struct scratch* scratch = exiting ? take_scratch(SCRATCH_OF_SCHEDULER) : NULL;
  if (!scratch) return 0;
  exiting->kernel_id = 0;
  end_slice(&slice, CURRENT_TASK);
  release_scratch(scratch);
  *exiting = (struct exiting_task){bpf_get_current_pid_tgid(), slice.task_class, slice.process};
  return 0;
}

PA_INLINE void end_current_slice(void) {
  struct time_slice slice = {};
  const struct scratch* scratch = take_scratch(SCRATCH_OF_SCHEDULER);
  if (!scratch) return;
  end_slice(&slice, CURRENT_TASK);
  release_scratch(scratch);
}

// COMMAND becomes a target at its exec. What it has counted until then is the agent's doing.
PA_INLINE void list_command(void) {
  const __u32 pid = visible_pid(current_task());
  if (pid == 0 || pid != state.pid_awaiting_exec) return;
  if (settings.counts_exactly) end_current_slice();
  set_listed(&listed_processes, pid, true);
  state.pid_awaiting_exec = 0;
}
PROGRAM_WITH_DEPUTY("raw_tp/sched_process_exec", follow_exec, list_command())

// The agent runs this on each CPU, for the task that has not left it yet.
SEC("?raw_tp")
int end_slice_now(void* context) {
  end_current_slice();
  return 0;
}
