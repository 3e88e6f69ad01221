// Which tasks are being profiled, and what they are called in the agent's pid namespace.
#pragma once

#include "bpf/common.h"
#include "bpf/preemption.h"

// The targets, as bitmaps with a bit for each pid, so they cannot fill up. follow_fork sets or
// clears the bit of each new task, so a reused pid does not inherit it.
DEFINE_MAP(listed_processes, BPF_MAP_TYPE_ARRAY, __u32, __u64, 1, BPF_F_MMAPABLE);
DEFINE_MAP(listed_threads, BPF_MAP_TYPE_ARRAY, __u32, __u64, 1, BPF_F_MMAPABLE);

enum task_class { TASK_TARGET, TASK_IDLE, TASK_FILTERED };

PA_INLINE struct upid* upid_at(struct pid* pid, __u64 level) {
  return (void*)pid + bpf_core_field_offset(struct pid, numbers) +
         level * bpf_core_type_size(struct upid);
}

// 0 for a thread outside the agent's pid namespace.
PA_INLINE __u32 visible_id(struct task_struct* thread) {
  if (state.pid_level == 0) return BPF_CORE_READ(thread, pid);
  struct pid* pid = BPF_CORE_READ(thread, thread_pid);
  if (BPF_CORE_READ(pid, level) < state.pid_level) return 0;
  struct upid* upid = upid_at(pid, state.pid_level);
  return (__u64)BPF_CORE_READ(upid, ns) == state.pid_namespace ? BPF_CORE_READ(upid, nr) : 0;
}

PA_INLINE __u32 visible_pid(struct task_struct* thread) {
  return visible_id(BPF_CORE_READ(thread, group_leader));
}

PA_INLINE bool is_listed(void* list, __u32 id) {
  const __u64* word = array_entry(list, id / 64);
  return word && (*word >> id % 64 & 1);
}

PA_INLINE void set_listed(void* list, __u32 id, bool listed) {
  __u64* word = array_entry(list, id / 64);
  if (!word) return;
  if (listed) {
    __sync_fetch_and_or(word, 1ULL << id % 64);
  } else {
    __sync_fetch_and_and(word, ~(1ULL << id % 64));
  }
}

PA_INLINE struct cgroup* cgroup_of(struct task_struct* thread) {
  return BPF_CORE_READ(thread, cgroups, dfl_cgrp);
}

#define MAX_CGROUP_DEPTH 64
VERIFIED_ALONE int is_under_target_cgroup(__u64 thread) {
  struct cgroup* cgroup = cgroup_of((void*)thread);
  for (int depth = 0; depth < MAX_CGROUP_DEPTH && cgroup; depth++) {
    if (BPF_CORE_READ(cgroup, kn, id) == state.target_cgroup) return true;
    cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
  }
  return false;
}

// The comm is part of a map key, so the bytes after its NUL must be zero.
PA_INLINE void read_comm(struct task_struct* thread, struct pa_task* task) {
  __builtin_memset(task->comm, 0, sizeof(task->comm));
  bpf_core_read_str(task->comm, sizeof(task->comm), &thread->comm);
}

PA_INLINE void name_task(struct task_struct* thread, struct pa_task* task) {
  task->tid = settings.keep_tid ? visible_id(thread) : 0;
  read_comm(thread, task);
}

PA_INLINE void identify_task(struct task_struct* thread, struct pa_task* task) {
  task->pid = visible_pid(thread);
  name_task(thread, task);
}

#define CURRENT_TASK bpf_get_current_task()

// Whether it is a target if its name is right.
PA_INLINE bool is_in_scope(__u64 thread, __u32 pid) {
  return pid != 0 && (!settings.only_listed_processes || is_listed(&listed_processes, pid)) &&
         (!settings.only_listed_threads || is_listed(&listed_threads, visible_id((void*)thread))) &&
         (!settings.only_one_cgroup || is_under_target_cgroup(thread));
}

// Returns the task_class of the task_struct at `address`. For a target, it also fills in the ids
// and the comm of `task`.
VERIFIED_ALONE int classify_task(struct pa_task* task, __u64 address) {
  struct task_struct* thread = (void*)address;
  if (!task) return TASK_FILTERED;
  if (address == CURRENT_TASK && (__u32)bpf_get_current_pid_tgid() == 0) return TASK_IDLE;
  const bool has_the_kernels_pid = address == CURRENT_TASK && state.pid_level == 0;
  task->pid = has_the_kernels_pid ? bpf_get_current_pid_tgid() >> 32 : visible_pid(thread);
  if (!is_in_scope(address, task->pid)) return TASK_FILTERED;
  name_task(thread, task);
  if (settings.comm.final_state && !pa_glob_matches(&settings.comm, task->comm)) {
    return TASK_FILTERED;
  }
  return TASK_TARGET;
}

PA_INLINE void describe_task(struct task_struct* thread, struct pa_task* task) {
  task->cgroup_id = thread->cgroups->dfl_cgrp->kn->id;
  task->image = pa_mix(thread->group_leader->start_time, thread->self_exec_id);
}

// The agent and its parsers may be in the target, but nobody misses their hits.
VERIFIED_ALONE int is_of_agent(__u64 address) {
  struct task_struct* task = (void*)address;
  const __u32 pid = visible_pid(task);
  return pid == state.agent_pid || pid == state.forker_pid ||
         visible_pid(BPF_CORE_READ(task, real_parent)) == state.forker_pid;
}

// The agent runs this once, in its own context.
SEC("raw_tp")
int learn_agent_namespace(void* context) {
  struct pid* pid = current_task()->thread_pid;
  state.pid_level = pid->level;
  struct upid* upid = upid_at(BPF_CORE_READ(current_task(), thread_pid), state.pid_level);
  state.pid_namespace = (__u64)BPF_CORE_READ(upid, ns);
  return 0;
}

PA_INLINE void list_child(struct task_struct* parent, struct task_struct* child) {
  const __u32 id = visible_id(child);
  if (id == 0) return;
  if (settings.only_listed_threads) set_listed(&listed_threads, id, false);
  if (settings.only_listed_processes) {
    const bool is_process = BPF_CORE_READ(child, pid) == BPF_CORE_READ(child, tgid);
    set_listed(&listed_processes, id,
               is_process && !settings.leaves_out_children &&
                   is_listed(&listed_processes, visible_pid(parent)));
  }
}

PROGRAM_WITH_DEPUTY("raw_tp/sched_process_fork", follow_fork,
                    list_child((void*)context->args[0], (void*)context->args[1]))
