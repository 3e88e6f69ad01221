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

// The agent has not yet looked at a process that is younger than this.
#define YOUNG_NS 25000000

// Counts the ends of processes at which hits may have been missed.
SEC("?raw_tp")
int count_ended_target(void* context) {
  struct pa_task task = {};
  struct task_struct* parent = BPF_CORE_READ(current_task(), real_parent);
  if (current_task()->signal->live.counter != 0 ||
      classify_task(&task, CURRENT_TASK) != TASK_TARGET)
    return 0;
  add_to(&state.ended_targets, 1);
  if (bpf_ktime_get_ns() - BPF_CORE_READ(parent, start_time) < YOUNG_NS &&
      classify_task(&task, (__u64)BPF_CORE_READ(parent, real_parent)) == TASK_TARGET)
    add_to(&state.ends_with_young_parent, 1);
  return 0;
}

// The kernel takes a process's inherited events away when it gains privilege.
SEC("?raw_tp")
int count_setuid_exec(void* context) {
  struct pa_task task = {};
  struct cred* cred = BPF_CORE_READ(current_task(), cred);
  if ((BPF_CORE_READ(cred, uid.val) != BPF_CORE_READ(cred, euid.val) ||
       BPF_CORE_READ(cred, gid.val) != BPF_CORE_READ(cred, egid.val)) &&
      classify_task(&task, (__u64)BPF_CORE_READ(current_task(), real_parent)) == TASK_TARGET)
    add_to(&state.setuid_execs, 1);
  return 0;
}
