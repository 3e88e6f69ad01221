// Tells the agent which tasks to probe, by the same test that decides whose hits count.
#pragma once

#include "bpf/target.h"
#include "pmuagent/probes.h"

SEC("?iter/task")
int list_probed_tasks(struct bpf_iter__task* context) {
  struct task_struct* thread = context->task;
  if (!thread || !thread->mm || (thread->flags & PF_KTHREAD)) return 0;
  struct pa_task task = {};
  const __u64 parent = (__u64)BPF_CORE_READ(thread, real_parent);
  const struct pa_listed_task listed = {
      .image = pa_mix(thread->group_leader->start_time, thread->self_exec_id),
      .pid = visible_pid(thread),
      .tid = visible_id(thread),
      .is_target = classify_task(&task, address_of(thread)) == TASK_TARGET,
      .has_target_parent = classify_task(&task, parent) == TASK_TARGET};
  if (listed.is_target || (listed.has_target_parent && listed.tid == listed.pid))
    bpf_seq_write(context->meta->seq, &listed, sizeof(listed));
  return 0;
}

// The agent compares this count with that of the processes which it has seen.
SEC("?raw_tp")
int count_ended_target(void* context) {
  struct pa_task task = {};
  if (current_task()->signal->live.counter == 0 &&
      classify_task(&task, CURRENT_TASK) == TASK_TARGET)
    add_to(&state.ended_targets, 1);
  return 0;
}
