// Samples a process's allocations by their bytes, from uprobes at the entries and the return
// instructions of its allocator. It remembers each sampled block until that is freed.
#pragma once

#include "bpf/sample.h"
#include "bpf/weighing.h"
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

// Each doubling of the size is paced on its own, so that large blocks do not hide small ones.
#define SIZE_CLASSES 64
DEFINE_MAP(size_classes, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct pa_counter, SIZE_CLASSES, 0);

PA_INLINE struct pa_block_key block_key(__u64 address) {
  return (struct pa_block_key){current_task()->group_leader->start_time, address};
}

// One function of an allocator may call another, or jump to it.
PA_INLINE bool is_within(const struct allocating_call* outer, const struct allocating_call* call) {
  if (call->entry_sp == outer->entry_sp)
    return call->return_address == outer->return_address && call->entry_pc != outer->entry_pc;
  return outer->entry_sp - call->entry_sp < 4096 &&
         (!PA_BYTES_PUSHED_BY_CALL || user_word(outer->entry_sp) == outer->return_address);
}

PA_INLINE void begin_allocating(struct allocating_call* call, __u64 place,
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
  if (!outer) {
    if (bpf_map_update_elem(&allocating_calls, &tid, call, BPF_ANY))
      add_to(&state.unseen_allocations, 1);
  } else if (!outer->entry_sp || !is_within(outer, call)) {
    if (outer->entry_sp) add_to(&state.unseen_allocations, 1);
    *outer = *call;
  }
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
  if (!result && outer->bytes && outer->old_block.bytes) {
    const struct pa_block_key key = block_key(outer->old_address);
    bpf_map_update_elem(&live_blocks, &key, &outer->old_block, BPF_ANY);
  }
  if (!outer->result_address) return result;
  return (__u32)result == 0 ? user_word(outer->result_address) : 0;
}

// Enters an allocation in the books. Returns the bytes with which it is sampled, or 0.
VERIFIED_ALONE __u64 weigh_block(__u64 bytes) {
  const struct pa_evsel* evsel = array_entry(&evsels, settings.allocated_evsel);
  struct pa_counter* counter = counter_here(settings.allocated_evsel);
  struct pa_counter* pacing = array_entry(&size_classes, pa_call_bucket_of(bytes) / 8);
  if (!evsel || !counter || !pacing || !counter->armed || bytes == 0) return 0;
  const __u64 interval_ns = 2 * evsel->interval_ns;
  // The stride of a burst would hide the slow leak that follows it.
  if (bpf_ktime_get_ns() - pacing->sampled_ns > 16 * interval_ns) {
    pacing->stride = pacing->threshold = 0;
    pacing->pending = 0;
  }
  const __u64 value = weigh_amount(pacing, interval_ns, bytes, false);
  add_to(&counter->own_count, bytes);
  add_to(&counter->last, bytes);
  add_to(&counter->pending, bytes - value);
  return value;
}

PA_INLINE void sample_block(void* context, struct scratch* scratch, __u64 address, __u64 bytes) {
  struct pa_sample* sample = &scratch->sample;
  if (classify_task(&sample->task, CURRENT_TASK) != TASK_TARGET) return;
  sample->delta_count = 0;
  add_to_sample(sample, settings.allocated_evsel, weigh_block(bytes));
  if (sample->delta_count == 0) return;
  take_sample(context, scratch, FROM_USER_HOOK);
  const struct pa_block_key key = block_key(address);
  const struct pa_live_block block = {name_of_sample(scratch), sample->deltas[0].value, bytes,
                                      sample->time_ns};
  if (bpf_map_update_elem(&live_blocks, &key, &block, BPF_ANY))
    add_to(&state.untracked_bytes, block.bytes);
}

PA_INLINE int at_allocator_instruction(struct overflow* probe) {
  const __u64 place = bpf_get_attach_cookie(probe);
  struct allocating_call call = {probe->registers[word_of_register(PA_REG_SP)],
                                 probe->registers[WORD_OF_PC], return_address_at_entry(probe)};
  const __u64 first_argument = register_at(probe, WORD_OF_ARGUMENT(0));
  const __u64 result = register_at(probe, WORD_OF_RESULT);
  // Once the allocator has the block back, another thread may get its address.
  if ((place & PA_FREES_0) && state.traces_calls) {
    const struct pa_block_key key = block_key(first_argument);
    const struct pa_live_block* block =
        first_argument ? bpf_map_lookup_elem(&live_blocks, &key) : NULL;
    if (block) {
      call.old_address = first_argument;
      call.old_block = *block;
      bpf_map_delete_elem(&live_blocks, &key);
    }
  }
  if (place & PA_ALLOCATES) begin_allocating(&call, place, probe);
  const __u64 address = place & PA_ALLOCATOR_RETURNS
                            ? end_allocating(&call, place & PA_RETURNS_0 ? first_argument : result)
                            : 0;
  struct scratch* scratch = address ? take_scratch(SCRATCH_OF_HOOKS) : NULL;
  if (address && !scratch) add_to(&state.unseen_allocations, 1);
  if (!scratch) return 0;
  sample_block(probe, scratch, address, call.bytes);
  release_scratch(scratch);
  return 0;
}

// The kernel attaches a program either to perf events or to uprobe links, so there are two.
SEC("?kprobe")
int on_allocator_event(struct overflow* probe) { return at_allocator_instruction(probe); }

SEC("?kprobe")
int on_allocator_link(struct overflow* probe) { return at_allocator_instruction(probe); }

// An exec frees all that the process has. An entry with no address tells the agent its time.
SEC("?raw_tp")
int note_exec_of_allocator(void* context) {
  struct pa_task task = {};
  const struct pa_block_key key = block_key(0);
  const struct pa_live_block exec = {.time_ns = bpf_ktime_get_ns()};
  if (classify_task(&task, CURRENT_TASK) == TASK_TARGET)
    bpf_map_update_elem(&live_blocks, &key, &exec, BPF_ANY);
  return 0;
}

SEC("?raw_tp")
int forget_allocating_thread(void* context) {
  const __u32 tid = bpf_get_current_pid_tgid();
  bpf_map_delete_elem(&allocating_calls, &tid);
  return 0;
}
