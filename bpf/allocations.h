// Gives each of a process's allocations a stack, from uprobes at the entries and the return
// instructions of its allocator. It remembers each block until that is freed.
#pragma once

#include "bpf/preemption.h"
#include "bpf/sample.h"
#include "pmuagent/allocations.h"
#include "pmuagent/calls.h"

// A thread's outermost call of the allocator. Its `entry_sp` is 0 between calls.
struct allocating_call {
  __u64 entry_sp;
  __u64 entry_pc;
  __u64 return_address;
  __u64 bytes;
  __u64 result_address;
  __u64 old_address;  // A realloc that fails leaves its block as it was.
  struct pa_live_block old_block;
};

// A uprobe is no NMI, so these may grow.
DEFINE_MAP(allocating_calls, BPF_MAP_TYPE_HASH, __u32, struct allocating_call, 1,
           BPF_F_NO_PREALLOC);
DEFINE_MAP(live_blocks, BPF_MAP_TYPE_HASH, struct pa_block_key, struct pa_live_block, 1,
           BPF_F_NO_PREALLOC);

PA_INLINE struct pa_block_key block_key(__u64 address) {
  return (struct pa_block_key){current_task()->group_leader->start_time, address};
}

PA_INLINE void remember_block(__u64 address, const struct pa_live_block* block) {
  const struct pa_block_key key = block_key(address);
  if (bpf_map_update_elem(&live_blocks, &key, block, BPF_NOEXIST) == 0) {
    add_to(&state.live_block_count, 1);
  } else if (bpf_map_update_elem(&live_blocks, &key, block, BPF_EXIST)) {
    add_to(&state.untracked_bytes, block->bytes);
  }
}

// One function of an allocator may call another, or jump to it.
PA_INLINE bool is_within(const struct allocating_call* outer, const struct allocating_call* call) {
  if (call->entry_sp == outer->entry_sp)
    return call->return_address == outer->return_address && call->entry_pc != outer->entry_pc;
  return outer->entry_sp - call->entry_sp < 4096 &&
         (!PA_BYTES_PUSHED_BY_CALL || user_word(outer->entry_sp) == outer->return_address);
}

// Returns whether this call or the thread's previous one is lost.
PA_INLINE bool begin_allocating(struct allocating_call* call, __u64 place,
                                const struct overflow* probe) {
  const __u32 tid = bpf_get_current_pid_tgid();
  const __u64 arguments[] = {register_at(probe, WORD_OF_ARGUMENT(0)),
                             register_at(probe, WORD_OF_ARGUMENT(1)),
                             register_at(probe, WORD_OF_ARGUMENT(2))};
  call->bytes = (place & PA_ALLOCATES_0 ? arguments[0] : 1) *
                (place & PA_ALLOCATES_1 ? arguments[1] : 1) *
                (place & PA_ALLOCATES_2 ? arguments[2] : 1);
  call->result_address = place & PA_STORES_AT_0 ? arguments[0] : 0;
  struct allocating_call* outer = bpf_map_lookup_elem(&allocating_calls, &tid);
  if (!outer) return bpf_map_update_elem(&allocating_calls, &tid, call, BPF_ANY) != 0;
  const bool is_open = outer->entry_sp != 0;
  if (is_open && is_within(outer, call)) return false;
  *outer = *call;
  return is_open;
}

// Threads outside the target hit the probes too, as the agent's own do while it attaches them.
// This has a frame of its own, because its caller's deepest chain of calls nearly fills the stack.
VERIFIED_ALONE int count_unseen_call(void) {
  struct pa_task task = {};
  if (classify_task(&task, CURRENT_TASK) == TASK_TARGET) add_to(&state.unseen_allocations, 1);
  return 0;
}

// Returns the address of the block if this return ends the outermost call, and it has succeeded.
PA_INLINE __u64 end_allocating(struct allocating_call* call, __u64 result) {
  const __u32 tid = bpf_get_current_pid_tgid();
  struct allocating_call* outer = bpf_map_lookup_elem(&allocating_calls, &tid);
  if (!outer || outer->entry_sp != call->entry_sp ||
      ((outer->return_address ^ call->return_address) & settings.address_mask))
    return 0;
  outer->entry_sp = 0;
  call->bytes = outer->bytes;
  if (!result && outer->bytes && outer->old_block.bytes)
    remember_block(outer->old_address, &outer->old_block);
  if (!outer->result_address) return result;
  return (__u32)result == 0 ? user_word(outer->result_address) : 0;
}

// Returns the bytes that a block stands for among the live ones, or 0 if it is not remembered. All
// are remembered until the table is half full. From then on a block below a size, which doubles as
// the table fills, is chosen in proportion to its own size and stands for that size.
PA_INLINE __u64 weigh_live_block(__u64 bytes) {
  const __s64 beyond_half = state.live_block_count - PA_MAX_LIVE_BLOCKS / 2;
  if (beyond_half < 0) return bytes;
  const __u64 least_bytes = 64ULL << ((__u64)beyond_half / (PA_MAX_LIVE_BLOCKS / 32) % 32);
  if (bytes >= least_bytes) return bytes;
  return (bpf_get_prandom_u32() & (least_bytes - 1)) < bytes ? least_bytes : 0;
}

// A stack costs little beside the two breakpoints, and without one a leak could not be placed.
// Returns what finish_sample does.
PA_INLINE __u32 sample_block(void* context, struct scratch* scratch, __u64 address, __u64 bytes) {
  struct pa_sample* sample = &scratch->sample;
  struct pa_counter* counter = counter_here(settings.allocated_evsel);
  if (!counter || !counter->armed || bytes == 0 ||
      classify_task(&sample->task, CURRENT_TASK) != TASK_TARGET)
    return 0;
  add_to(&counter->own_count, bytes);
  add_to(&counter->last, bytes);
  sample->delta_count = 0;
  add_to_sample(sample, settings.allocated_evsel, bytes);
  const __u32 copy_bytes = take_sample(context, scratch, FROM_USER_HOOK);
  const struct pa_live_block block = {name_of_sample(scratch), weigh_live_block(bytes), bytes,
                                      sample->time_ns};
  if (block.bytes != 0) remember_block(address, &block);
  return copy_bytes;
}

SEC("?kprobe")
int on_allocator_instruction(struct overflow* probe) {
  stay_on_task_stack(probe, &no_probes);
  // Before the start, a function may have the probe at its entry and not yet those at its returns.
  if (!state.traces_calls) return 0;
  const __u64 place = bpf_get_attach_cookie(probe);
  struct allocating_call call = {probe->registers[word_of_register(PA_REG_SP)],
                                 probe->registers[WORD_OF_PC], return_address_at_entry(probe)};
  const __u64 first_argument = register_at(probe, WORD_OF_ARGUMENT(0));
  const __u64 result = register_at(probe, WORD_OF_RESULT);
  // Once the allocator has the block back, another thread may get its address.
  if (place & PA_FREES_0) {
    const struct pa_block_key key = block_key(first_argument);
    const struct pa_live_block* block =
        first_argument ? bpf_map_lookup_elem(&live_blocks, &key) : NULL;
    if (block) {
      call.old_address = first_argument;
      call.old_block = *block;
      if (bpf_map_delete_elem(&live_blocks, &key) == 0) add_to(&state.live_block_count, -1);
    }
  }
  const bool has_lost_a_call = (place & PA_ALLOCATES) && begin_allocating(&call, place, probe);
  const __u64 address = place & PA_ALLOCATOR_RETURNS
                            ? end_allocating(&call, place & PA_RETURNS_0 ? first_argument : result)
                            : 0;
  struct scratch* scratch = address ? take_scratch(SCRATCH_OF_HOOKS) : NULL;
  if (has_lost_a_call || (address && !scratch)) count_unseen_call();
  if (!scratch) return 0;
  const __u32 copy_bytes = sample_block(probe, scratch, address, call.bytes);
  release_scratch(scratch);
  let_agent_catch_up(copy_bytes);
  return 0;
}

// An exec frees all that the process has. An entry with no address tells the agent its time.
PA_INLINE void note_exec(void) {
  struct pa_task task = {};
  const struct pa_block_key key = block_key(0);
  const struct pa_live_block exec = {.time_ns = bpf_ktime_get_ns()};
  if (classify_task(&task, CURRENT_TASK) == TASK_TARGET)
    bpf_map_update_elem(&live_blocks, &key, &exec, BPF_ANY);
}
PROGRAM_WITH_DEPUTY("?raw_tp", note_exec_of_allocator, note_exec())

PA_INLINE void forget_allocating_call(void) {
  const __u32 tid = bpf_get_current_pid_tgid();
  bpf_map_delete_elem(&allocating_calls, &tid);
}
PROGRAM_WITH_DEPUTY("?raw_tp", forget_allocating_thread, forget_allocating_call())
