// Tells the agent which tasks to probe, by the same test that decides whose hits count. A task that
// would run without its probes is held until the agent has opened their events on it.
#pragma once

#include "bpf/holds.h"
#include "bpf/target.h"

// A bit for each process that has had its probes all along, or that the agent has seen.
DEFINE_MAP(known_processes, BPF_MAP_TYPE_ARRAY, __u32, __u64, 1, 0);

#define PERF_TYPE_TRACEPOINT 2
#define MOST_EVENTS_OF_A_TASK 8192

// Until Linux 6.1 a task has a context for its hardware events, and a second for all others.
PA_INLINE struct perf_event_context* perf_context_of(struct task_struct* task) {
  struct task_struct___until_6_1* old = (void*)task;
  if (bpf_core_field_exists(old->perf_event_ctxp)) return BPF_CORE_READ(old, perf_event_ctxp[1]);
  return BPF_CORE_READ((struct task_struct___since_6_2*)task, perf_event_ctxp);
}

struct event_search {
  struct list_head* head;
  struct list_head* entry;
  __u64 from_oldest;
  __u64 owner;
};

static long try_next_event(__u32 index, struct event_search* search) {
  struct list_head* last = search->entry;
  search->entry = search->from_oldest ? BPF_CORE_READ(last, prev) : BPF_CORE_READ(last, next);
  if (!search->entry || search->entry == search->head) return 1;
  struct perf_event* event =
      (void*)search->entry - bpf_core_field_offset(struct perf_event, event_entry);
  if (BPF_CORE_READ(event, attr.type) != PERF_TYPE_TRACEPOINT ||
      BPF_CORE_READ(event, attr.config) != state.probe_event_id)
    return 0;
  search->owner = (__u64)BPF_CORE_READ(event, hw.target);
  return 1;
}

// The task that gets breakpoints from the newest, or the oldest, probe event that `task` holds.
// Before Linux 6.12 that can be another one, since related tasks swap their inherited events.
VERIFIED_ALONE __u64 owner_of_probe_event(__u64 task, int from_oldest) {
  struct perf_event_context* context = perf_context_of((void*)task);
  if (!context || state.probe_event_id == 0) return 0;
  struct list_head* head =
      (void*)context + bpf_core_field_offset(struct perf_event_context, event_list);
  struct event_search search = {head, head, from_oldest};
  bpf_loop(MOST_EVENTS_OF_A_TASK, try_next_event, &search, 0);
  return search.owner;
}

// If it holds the events of another process that has ended, its own have ended with that process.
VERIFIED_ALONE int holds_live_probe_events(__u64 address) {
  struct task_struct* task = (void*)address;
  struct task_struct* owner = (void*)owner_of_probe_event(address, false);
  return owner && (BPF_CORE_READ(owner, exit_state) == 0 ||
                   BPF_CORE_READ(owner, tgid) == BPF_CORE_READ(task, tgid));
}

// Under --comm alone the events are on the main thread, and threads older than they are have none.
PA_INLINE bool has_probes(__u64 task) {
  const __u64 main_thread = (__u64)BPF_CORE_READ((struct task_struct*)task, group_leader);
  return holds_live_probe_events(task) ||
         (main_thread != task && holds_live_probe_events(main_thread));
}

PA_INLINE bool keeps_its_own_probes(struct task_struct* task) {
  return !(BPF_CORE_READ(task, flags) & PF_EXITING) &&
         owner_of_probe_event((__u64)task, false) == (__u64)task;
}

VERIFIED_ALONE int is_to_be_probed(__u64 address) {
  struct pa_task task = {};
  return state.probe_event_id != 0 && classify_task(&task, address) == TASK_TARGET &&
         !is_of_agent(address);
}

PA_INLINE struct pa_hold hold_of(struct task_struct* task, enum pa_hold_reason reason) {
  return (struct pa_hold){.pc = saved_word(WORD_PC),
                          .time_ns = bpf_ktime_get_ns(),
                          .reason = reason,
                          .pid = visible_pid(task),
                          .tid = visible_id(task)};
}

PA_INLINE bool hold_until_probed(void* context, struct task_struct* task,
                                 enum pa_hold_reason reason) {
  struct pa_hold hold = hold_of(task, reason);
  return hold_for_probes(context, &hold);
}

// Only the current thread can be caught. If another one joins, nothing shows that it has waited.
PA_INLINE void catch_until_probed(void* context, struct task_struct* joiner) {
  struct pa_hold hold = hold_of((void*)CURRENT_TASK, PA_AWAITS_PROBES);
  if ((__u64)joiner != CURRENT_TASK) hold.pc = 0;
  if (state.probe_event_id != 0 && have_caught(context, &hold))
    set_listed(&known_processes, hold.pid, true);
}

PA_INLINE bool is_in_this_process(struct task_struct* task) {
  return BPF_CORE_READ(task, tgid) == bpf_get_current_pid_tgid() >> 32;
}

// A task that joins the target may have the probes of an earlier stay, just as they are dropped.
PA_INLINE bool may_lack_probes(void) { return state.drops_probes || !has_probes(CURRENT_TASK); }

SEC("?iter/task")
int list_probed_tasks(struct bpf_iter__task* context) {
  struct task_struct* thread = context->task;
  if (!thread || !thread->mm || (thread->flags & (PF_KTHREAD | PF_EXITING)) ||
      is_of_agent(address_of(thread)))
    return 0;
  struct pa_task task = {};
  struct pa_listed_task listed = {
      .image = pa_mix(thread->group_leader->start_time, thread->self_exec_id),
      .pid = visible_pid(thread),
      .tid = visible_id(thread),
      .is_target = classify_task(&task, address_of(thread)) == TASK_TARGET,
      .is_starting = thread->__state == TASK_NEW || thread->mm->start_stack == 0};
  if (listed.is_target) {
    listed.has_probes = has_probes(address_of(thread));
    if (!listed.is_starting) set_listed(&known_processes, listed.pid, true);
  } else if (listed.tid != listed.pid ||
             classify_task(&task, (__u64)BPF_CORE_READ(thread, real_parent)) != TASK_TARGET) {
    return 0;
  }
  bpf_seq_write(context->meta->seq, &listed, sizeof(listed));
  return 0;
}

// An exec can make a process a target, and that of a setuid program ends all its events. It asks
// for the lock of the new mappings to set up the stack, before it maps any code.
PA_INLINE void probe_new_program(struct bpf_raw_tracepoint_args* context) {
  struct mm_struct* mm = current_task()->mm;
  if (!mm || mm->start_stack != 0 || context->args[0] != address_of(mm)) return;
  const __u32 pid = visible_pid(current_task());
  const bool lacks_probes = may_lack_probes() && is_to_be_probed(CURRENT_TASK);
  const bool is_known =
      lacks_probes && hold_until_probed(context, (void*)CURRENT_TASK, PA_NEEDS_PROBES);
  if (lacks_probes || pid == state.command_pid)
    set_listed(&known_processes, pid, is_known || has_probes(CURRENT_TASK));
}
PROGRAM_WITH_DEPUTY("?raw_tp", probe_at_exec, probe_new_program(context))

// Under --comm alone a child inherits no events, though it has the breakpoints of its parent. One
// that is born into the target's cgroup has neither.
PA_INLINE void probe_child(struct bpf_raw_tracepoint_args* context) {
  struct task_struct* child = (void*)context->args[1];
  if (BPF_CORE_READ(child, pid) != BPF_CORE_READ(child, tgid)) return;
  bool is_known = false;
  if (!has_probes((__u64)child) && is_to_be_probed((__u64)child)) {
    const bool has_breakpoints = has_probes(CURRENT_TASK);
    if (has_breakpoints || !is_to_be_probed(CURRENT_TASK))
      is_known =
          hold_until_probed(context, child, has_breakpoints ? PA_NEEDS_PROBES : PA_AWAITS_PROBES);
  }
  set_listed(&known_processes, visible_pid(child), is_known || has_probes((__u64)child));
}
PROGRAM_WITH_DEPUTY("?raw_tp", probe_at_fork, probe_child(context))

// In these two the kernel may hold a lock, so the thread cannot spin. A process that joins by
// another's doing is left to the agent's next look, since it does not wait for that other one
// anyway.
PA_INLINE void probe_renamed_task(struct bpf_raw_tracepoint_args* context) {
  struct task_struct* renamed = (void*)context->args[0];
  struct pa_task task = {};
  bpf_probe_read_kernel_str(task.comm, sizeof(task.comm), (void*)context->args[1]);
  if (is_in_this_process(renamed) && BPF_CORE_READ(renamed, mm, start_stack) != 0 &&
      pa_glob_matches(&settings.comm, task.comm) && may_lack_probes() &&
      is_in_scope((__u64)renamed, visible_pid(renamed)) && !is_of_agent(CURRENT_TASK))
    catch_until_probed(context, renamed);
}
PROGRAM_WITH_DEPUTY("?raw_tp", probe_at_rename, probe_renamed_task(context))

SEC("?raw_tp")
int probe_at_cgroup_move(struct bpf_raw_tracepoint_args* context) {
  if (is_in_this_process((void*)context->args[2]) && may_lack_probes() &&
      is_to_be_probed(context->args[2]))
    catch_until_probed(context, (void*)context->args[2]);
  return 0;
}

// It runs as a task's events are about to end, which some kernels do before any tracepoint of an
// exit. If the task has swapped events with another, it would take that one's probes with it.
SEC("?kprobe")
int probe_at_end_of_events(void* context) {
  struct task_struct* owner = (void*)owner_of_probe_event(CURRENT_TASK, true);
  if (!owner || (BPF_CORE_READ(owner, flags) & PF_EXITING) || keeps_its_own_probes(owner) ||
      keeps_its_own_probes(BPF_CORE_READ(owner, group_leader)))
    return 0;
#ifdef PA_X86_64  // On arm64 a kprobe masks the interrupt that would wake the agent.
  hold_until_probed(context, owner, PA_LOSES_PROBES);
#endif
  if (!keeps_its_own_probes(owner)) set_listed(&known_processes, visible_pid(owner), false);
  return 0;
}

PA_INLINE void count_if_unprobed(void) {
  if (current_task()->pid == current_task()->tgid && is_to_be_probed(CURRENT_TASK) &&
      !is_listed(&known_processes, visible_pid(current_task())))
    add_to(&state.ends_without_probes, 1);
}
PROGRAM_WITH_DEPUTY("?raw_tp", count_unprobed_exit, count_if_unprobed())
