// Measures traced calls, from a uprobe at the entry to one at a return instruction.
#pragma once

#include "bpf/arch.h"
#include "bpf/counters.h"
#include "bpf/preemption.h"
#include "pmuagent/calls.h"

// Counters are per CPU, so a thread's own count of a group member is the CPU's reading plus an
// offset, which is adjusted at each context switch. Some kernels do not run the BPF program at
// every switch, so the task's nvcsw and nivcsw are used to detect missed ones.
struct calling_thread {
  __u32 depth;
  __u32 missed_switches;
  __u64 transitions;  // The value of transitions_of for which the offsets are right.
  __u64 jump_sp;      // Not 0 between a jump to a traced entry and the next instruction.
  __u64 offsets[PA_MAX_CALL_MEMBERS];
};

struct call_counts {
  __u64 time_ns;
  __u64 missed_switches;  // If this differs between two readings, their members do not compare.
  __u64 members[PA_MAX_CALL_MEMBERS];
};
#define COUNTS_NOT_READ (-1ULL)

struct open_call {
  __u64 entry_sp;
  __u64 return_address;
  __u64 function;
  struct call_counts counts;
};

DEFINE_MAP(calling_threads, BPF_MAP_TYPE_HASH, __u32, struct calling_thread, 1, 0);
DEFINE_MAP(open_calls, BPF_MAP_TYPE_HASH, __u64, struct open_call, 1, 0);  // See call_key.
DEFINE_MAP(traced_functions, BPF_MAP_TYPE_ARRAY, __u32, struct pa_traced_function, 1,
           BPF_F_MMAPABLE);

PA_INLINE __u64 call_key(__u32 depth) { return bpf_get_current_pid_tgid() << 32 | depth; }

PA_INLINE struct calling_thread* calling_thread(__u32 tid) {
  return bpf_map_lookup_elem(&calling_threads, &tid);
}

// How often a thread that is on a CPU has left one or come to one.
PA_INLINE __u64 transitions_of(struct task_struct* task) {
  return 2 * (BPF_CORE_READ(task, nvcsw) + BPF_CORE_READ(task, nivcsw));
}

// A second call for the same transition does nothing.
VERIFIED_ALONE int move_offsets(__u64 address_of_task, int leaves_cpu) {
  struct task_struct* task = (void*)address_of_task;
  struct calling_thread* thread = calling_thread(BPF_CORE_READ(task, pid));
  if (!thread || thread->depth == 0) return 0;
  // The scheduler has already counted the switch that a leaving thread is in.
  const __u64 transitions = transitions_of(task) - (leaves_cpu != 0);
  if (transitions == thread->transitions) return 0;
  if (transitions != thread->transitions + 1) thread->missed_switches++;
  thread->transitions = transitions;
  for (__u32 i = 0; i < PA_MAX_CALL_MEMBERS && i < settings.call_member_count; i++) {
    const __u64 reading = reading_of(settings.call_members[i]);
    thread->offsets[i] += leaves_cpu ? reading : -reading;
  }
  return 0;
}

// Returns false if the thread was preempted between a reading and its offset.
VERIFIED_ALONE int try_to_read_own_counts(struct call_counts* counts) {
  volatile struct calling_thread* thread = calling_thread(bpf_get_current_pid_tgid());
  if (!thread || !counts) return false;
  const __u64 followed = thread->transitions;
  const __u64 transitions = transitions_of(current_task());
  if (followed != transitions) {
    if (__sync_val_compare_and_swap(&thread->transitions, followed, transitions) != followed)
      return false;
    thread->missed_switches++;
  }
  counts->missed_switches = thread->missed_switches;
  for (__u32 i = 0; i < PA_MAX_CALL_MEMBERS && i < settings.call_member_count; i++) {
    counts->members[i] = reading_of(settings.call_members[i]) + thread->offsets[i];
  }
  return transitions == transitions_of(current_task());
}

PA_INLINE void read_own_counts(struct call_counts* counts) {
#pragma unroll
  for (int attempt = 0; attempt < 4; attempt++) {
    if (try_to_read_own_counts(counts)) return;
  }
  counts->missed_switches = COUNTS_NOT_READ;
}

static long drop_call_below(__u32 index, const __u64* sp) {
  struct calling_thread* thread = calling_thread(bpf_get_current_pid_tgid());
  if (!thread || thread->depth == 0) return 1;
  const __u64 key = call_key(thread->depth);
  const struct open_call* call = bpf_map_lookup_elem(&open_calls, &key);
  if (call && call->entry_sp >= *sp) return 1;
  bpf_map_delete_elem(&open_calls, &key);
  thread->depth--;
  return 0;
}

// Forgets the open calls whose frames lie below `sp`. An exception, a longjmp or the thread's
// exit has ended them without a return.
PA_INLINE void drop_calls_below(__u64 sp) { bpf_loop(PA_MAX_CALL_DEPTH, drop_call_below, &sp, 0); }

PA_INLINE void forget_calling_thread(__u32 tid) {
  drop_calls_below(-1ULL);
  bpf_map_delete_elem(&calling_threads, &tid);
}

// A call that was abandoned leaves its frame to the next, so the return address must agree too.
// Another tool's return probe may have replaced that.
PA_INLINE const struct open_call* innermost_if_in_frame(const struct calling_thread* thread,
                                                        const struct open_call* wanted) {
  const __u64 key = call_key(thread->depth);
  const struct open_call* call = bpf_map_lookup_elem(&open_calls, &key);
  if (!call || call->entry_sp != wanted->entry_sp) return NULL;
  return call->return_address == wanted->return_address ||
                 wanted->return_address == trampoline_of(current_task())
             ? call
             : NULL;
}

VERIFIED_ALONE int begin_call(__u64 sp, __u64 return_address, __u64 number) {
  const __u32 tid = bpf_get_current_pid_tgid();
  struct open_call call = {sp, return_address, number};
  struct pa_traced_function* function = array_entry(&traced_functions, number);
  struct pa_task task = {};
  if (!function || !state.traces_calls || classify_task(&task, CURRENT_TASK) != TASK_TARGET)
    return 0;
  drop_calls_below(sp);
  struct calling_thread* thread = calling_thread(tid);
  if (thread) {
    // A function that another has jumped to shares its frame and its return.
    const struct open_call* jumper =
        thread->jump_sp == sp ? innermost_if_in_frame(thread, &call) : NULL;
    thread->jump_sp = 0;
    if (jumper && jumper->function == number) return 0;  // A loop that begins at the entry.
    if (!jumper) drop_calls_below(sp + 1);
  }
  add_to(&function->entries, 1);
  if (!thread) {
    const struct calling_thread fresh = {};
    bpf_map_update_elem(&calling_threads, &tid, &fresh, BPF_NOEXIST);
    thread = calling_thread(tid);
  }
  if (thread && thread->depth >= PA_MAX_CALL_DEPTH) {
    add_to(&function->too_deep, 1);
    return 0;
  }
  const __u64 key = call_key(thread ? thread->depth + 1 : 0);
  struct open_call* stored = thread && bpf_map_update_elem(&open_calls, &key, &call, BPF_ANY) == 0
                                 ? bpf_map_lookup_elem(&open_calls, &key)
                                 : NULL;
  if (!stored) {
    add_to(&function->without_room, 1);
    return 0;
  }
  thread->depth++;
  read_own_counts(&stored->counts);
  stored->counts.time_ns = bpf_ktime_get_ns();
  return 0;
}

// `column` is 0 for the latency.
VERIFIED_ALONE int add_to_histogram(__u32 number, __u64 column, __u64 value, __u64 latency) {
  struct pa_traced_function* function = array_entry(&traced_functions, number);
  if (!function || column > PA_MAX_CALL_MEMBERS) return 0;
  __u64 index = pa_call_bucket_of(value);
  PA_OPAQUE(index);
  struct pa_call_bucket* bucket = &function->buckets[index % PA_CALL_BUCKETS];
  add_to(&bucket->counts[column], 1);
  add_to(&bucket->sums[column], value);
  __u64 member = column - 1;
  PA_OPAQUE(member);
  if (member < PA_MAX_CALL_MEMBERS)
    add_to(&function->buckets[latency % PA_CALL_BUCKETS].sums_at_this_latency[member], value);
  return 0;
}

PA_INLINE void add_call(__u32 number, const struct call_counts* start,
                        const struct call_counts* end) {
  struct pa_traced_function* function = array_entry(&traced_functions, number);
  if (!function) return;
  const __u64 latency = pa_call_bucket_of(end->time_ns - start->time_ns);
  add_to_histogram(number, 0, end->time_ns - start->time_ns, latency);
  if (start->missed_switches != end->missed_switches || end->missed_switches == COUNTS_NOT_READ) {
    __u64 index = latency;
    PA_OPAQUE(index);
    add_to(&function->buckets[index % PA_CALL_BUCKETS].without_counts, 1);
    return;
  }
#pragma unroll
  for (__u32 i = 0; i < PA_MAX_CALL_MEMBERS; i++) {
    if (i < settings.call_member_count)
      add_to_histogram(number, 1 + i, end->members[i] - start->members[i], latency);
  }
}

static long end_innermost_call(__u32 index, const struct open_call* end) {
  struct calling_thread* thread = calling_thread(bpf_get_current_pid_tgid());
  const struct open_call* call = thread ? innermost_if_in_frame(thread, end) : NULL;
  if (!call) return 1;
  if (state.traces_calls) add_call(call->function, &call->counts, &end->counts);
  const __u64 key = call_key(thread->depth--);
  bpf_map_delete_elem(&open_calls, &key);
  return 0;
}

// After tail calls, one return ends several.
VERIFIED_ALONE int end_calls(__u64 entry_sp, __u64 return_address) {
  struct open_call end = {entry_sp, return_address, 0, {bpf_ktime_get_ns()}};
  const struct calling_thread* thread = calling_thread(bpf_get_current_pid_tgid());
  if (!thread || thread->depth == 0) return 0;
  read_own_counts(&end.counts);
  drop_calls_below(entry_sp);
  bpf_loop(PA_MAX_CALL_DEPTH, end_innermost_call, &end, 0);
  return 0;
}

PA_INLINE void set_jump_sp(__u64 sp) {
  struct calling_thread* thread = calling_thread(bpf_get_current_pid_tgid());
  if (thread) thread->jump_sp = sp;
}

// If it was called and not jumped to, its return must not end a call that was abandoned here.
VERIFIED_ALONE int enter_tail_callee(__u64 sp) {
  struct calling_thread* thread = calling_thread(bpf_get_current_pid_tgid());
  if (!thread) return 0;
  if (thread->jump_sp != sp) drop_calls_below(sp + 1);
  thread->jump_sp = 0;
  return 0;
}

SEC("?kprobe")
int on_traced_instruction(struct overflow* registers) {
  stay_on_task_stack(registers, &no_probes);
  const __u64 cookie = bpf_get_attach_cookie(registers);
  const __u64 sp = registers->registers[word_of_register(PA_REG_SP)];
  const __u64 pc = registers->registers[WORD_OF_PC];
  const __u64 return_address = return_address_at_entry(registers);
  if (cookie & PA_AFTER_CALL) end_calls(sp - PA_BYTES_PUSHED_BY_CALL, pc);
  if (cookie & PA_AFTER_JUMP) set_jump_sp(0);
  if (cookie & PA_AT_ENTRY) begin_call(sp, return_address, cookie >> PA_FUNCTION_SHIFT);
  if (cookie & PA_AT_TAIL_CALLEE) enter_tail_callee(sp);
  if (cookie & PA_AT_JUMP_TO_ENTRY) set_jump_sp(sp);
  if (cookie & PA_AT_RETURN) end_calls(sp, return_address);
  return 0;
}
