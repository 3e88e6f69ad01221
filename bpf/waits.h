// Time off the CPU. A wait gets its stack when it ends: its length is known then, and the thread
// has not yet run to change the stack.
#pragma once

#include "bpf/sample.h"
#include "bpf/weighing.h"

// By the kernel's thread id.
DEFINE_MAP(waits, BPF_MAP_TYPE_HASH, __u32, struct pa_wait, 1, 0);

PA_INLINE void begin_wait(__u32 tid, bool is_runnable, __u64 now, __u64 flags) {
  const struct pa_wait wait = {.since_ns = now, .woken_ns = is_runnable ? now : 0};
  struct pa_wait* known = bpf_map_lookup_elem(&waits, &tid);
  if (!known) {
    const long error = bpf_map_update_elem(&waits, &tid, &wait, BPF_NOEXIST);
    if (error && error != -EEXIST) add_to(&state.waits_without_room, 1);
  } else if (flags != BPF_NOEXIST) {
    *known = wait;
  }
}

// Kernel threads sleep for lack of work, so they count only when they are named.
PA_INLINE bool waits_matter(struct task_struct* task) {
  return !(task->flags & PF_KTHREAD) || settings.only_listed_processes ||
         settings.only_listed_threads;
}

PA_INLINE __u64 time_asleep(const struct pa_wait* wait, __u64 since, __u64 now) {
  const __u64 woken = wait->woken_ns;
  return woken == 0 || woken > now ? now - since : woken > since ? woken - since : 0;
}

SEC("?raw_tp")
int on_wakeup(struct bpf_raw_tracepoint_args* context) {
  struct task_struct* task = (void*)context->args[0];
  const __u32 tid = BPF_CORE_READ(task, pid);
  struct pa_wait* wait = bpf_map_lookup_elem(&waits, &tid);
  if (wait && !wait->woken_ns) wait->woken_ns = bpf_ktime_get_ns();
  return 0;
}

// Unlike on_wakeup, this runs in the task that wakes the other.
SEC("?raw_tp")
int on_waking(struct bpf_raw_tracepoint_args* context) {
  const __u32 tid = BPF_CORE_READ((struct task_struct*)context->args[0], pid);
  struct pa_wait* wait = bpf_map_lookup_elem(&waits, &tid);
  if (!wait || !wait->since_ns || wait->woken_ns) return 0;
  struct scratch* scratch = take_scratch(SCRATCH_OF_HOOKS);
  if (!scratch) return 0;
  identify_task(current_task(), &scratch->sample.task);
  wait->waker = PA_WAKER_OUT_OF_SIGHT;
  if (scratch->sample.task.pid != 0 || (__u32)bpf_get_current_pid_tgid() == 0) {
    scratch->sample.delta_count = 0;
    add_to_sample(&scratch->sample, PA_WAKER_EVSEL, 1);
    take_sample(context, scratch, FROM_KERNEL);
    wait->waker = name_of_sample(scratch);
  }
  release_scratch(scratch);
  return 0;
}

SEC("?raw_tp")
int on_new_task(struct bpf_raw_tracepoint_args* context) {
  struct task_struct* task = (void*)context->args[0];
  struct pa_task identity = {};
  if (!(BPF_CORE_READ(task, flags) & PF_KTHREAD) &&
      classify_task(&identity, context->args[0]) == TASK_TARGET) {
    begin_wait(BPF_CORE_READ(task, pid), true, bpf_ktime_get_ns(), BPF_ANY);
  }
  return 0;
}

VERIFIED_ALONE int weigh_wait(struct scratch* scratch, __u32 evsel_id, __u64 length,
                              int has_stack) {
  const struct pa_evsel* evsel = array_entry(&evsels, evsel_id);
  struct pa_counter* counter = counter_here(evsel_id);
  if (!scratch || !evsel || !counter || !counter->armed || length == 0) return 0;
  counter->own_count += length;
  counter->last += length;
  add_to_sample(&scratch->sample, evsel_id,
                weigh_amount(counter, evsel->interval_ns, length, has_stack));
  return 0;
}

PA_INLINE bool is_long_wait(__u32 evsel_id, __u64 length) {
  const struct pa_counter* counter = counter_here(evsel_id);
  return counter && length != 0 && length >= counter->stride;
}

PA_INLINE int end_wait(void* context) {
  const __u32 tid = bpf_get_current_pid_tgid();
  struct pa_wait* wait = bpf_map_lookup_elem(&waits, &tid);
  const __u64 since = wait ? __sync_lock_test_and_set(&wait->since_ns, 0) : 0;
  const __u64 now = bpf_ktime_get_ns();
  if (since == 0 || since >= now) return 0;
  struct scratch* scratch = take_scratch(SCRATCH_OF_SCHEDULER);
  if (!scratch) return 0;
  const __u64 asleep = time_asleep(wait, since, now);
  const __u64 runnable = now - since - asleep;
  const bool has_stack = is_long_wait(settings.sleep_evsel, asleep) ||
                         is_long_wait(settings.run_queue_evsel, runnable);
  scratch->sample.delta_count = 0;
  weigh_wait(scratch, settings.sleep_evsel, asleep, has_stack);
  weigh_wait(scratch, settings.run_queue_evsel, runnable, has_stack);
  if (scratch->sample.delta_count) {
    identify_task(current_task(), &scratch->sample.task);
    begin_sample(scratch, now);
    // Some kernels run no BPF program in certain tasks, or in the interrupts that come meanwhile.
    const bool was_woken_unseen = settings.has_wakers && asleep != 0 && wait->waker == 0;
    scratch->sample.context.waker = was_woken_unseen ? PA_WAKER_OUT_OF_SIGHT : wait->waker;
    read_kernel_stack(context, scratch);
    read_frame_pointers(context, scratch);
    finish_sample(scratch, FROM_KERNEL);
  }
  release_scratch(scratch);
  return 0;
}

// Stands in for on_resume before Linux 6.16, on finish_task_switch.
SEC("?kprobe")
int on_resume_by_kprobe(void* context) { return end_wait(context); }

// The field has had several sizes.
PA_INLINE bool is_on_cpu(struct task_struct* task) {
  return BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu) != 0;
}

// Writes the part of a wait that has passed, with what the agent needs to walk the stack itself.
PA_INLINE void report_open_wait(struct bpf_iter__task* context, struct task_struct* task,
                                struct scratch* scratch, __u64 now) {
  struct pa_sample* sample = &scratch->sample;
  const __u32 tid = task->pid;
  struct pa_wait* wait = bpf_map_lookup_elem(&waits, &tid);
  const __u64 since = wait ? wait->since_ns : 0;
  if (since == 0 || since >= now ||
      __sync_val_compare_and_swap(&wait->since_ns, since, now) != since)
    return;
  const __u64 asleep = time_asleep(wait, since, now);
  begin_sample(scratch, now);
  describe_task(task, &sample->task);
  sample->wait_key = tid;
  sample->delta_count = 0;
  add_to_sample(sample, settings.sleep_evsel, asleep);
  add_to_sample(sample, settings.run_queue_evsel, now - since - asleep);
  mark_kernel_frames(scratch,
                     bpf_get_task_stack(task, sample->frames, PA_MAX_KERNEL_FRAMES * 8, 0));
  // The helper leaves out the scheduler's frames, which may be all there are.
  if (sample->stack.frame_count == 0) sample->stack.cut = PA_WHOLE;
  sample->registers.pc = 0;
  if (has_user_stack(task)) {
    copy_saved_registers(task, scratch);
    load_user_registers(task, scratch);
    plan_copy(scratch, thread_pointer_of(task));
  }
  __builtin_memset(&sample->missed_file, 0, sizeof(sample->missed_file));
  bpf_seq_write(context->meta->seq, sample, PA_OPEN_WAIT_BYTES);
}

// The agent runs this over all threads. At the start of a run it finds those that are already
// waiting. At the end of each window it reports those that are still waiting.
SEC("?iter/task")
int visit_waiting_thread(struct bpf_iter__task* context) {
  struct task_struct* task = context->task;
  if (!task || is_on_cpu(task) || task->exit_state || !waits_matter(task)) return 0;
  struct scratch* scratch = take_scratch(SCRATCH_OF_HOOKS);
  if (!scratch) return 0;
  const __u64 now = bpf_ktime_get_ns();
  if (classify_task(&scratch->sample.task, address_of(task)) == TASK_TARGET) {
    report_open_wait(context, task, scratch, now);
    begin_wait(task->pid, task->__state == 0, now, BPF_NOEXIST);
  }
  release_scratch(scratch);
  return 0;
}
