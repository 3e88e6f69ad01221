// Adds up finished samples by CPU, event, task, stack and context. There are two sets of tables,
// and `buffer` (0 or 1) selects one: BPF fills one set while the agent empties the other.
#pragma once

#include "bpf/common.h"
#include "bpf/counters.h"

DEFINE_MAP(sums_0, BPF_MAP_TYPE_HASH, struct pa_sum_key, struct pa_sum, 1, 0);
DEFINE_MAP(sums_1, BPF_MAP_TYPE_HASH, struct pa_sum_key, struct pa_sum, 1, 0);
// From a stack id to the stack's first word.
DEFINE_MAP(stacks_0, BPF_MAP_TYPE_HASH, __u64, __u64, 1, 0);
DEFINE_MAP(stacks_1, BPF_MAP_TYPE_HASH, __u64, __u64, 1, 0);
// By their ids. Each sum has at most one, so these need no more entries than the sums.
DEFINE_MAP(contexts_0, BPF_MAP_TYPE_HASH, __u64, struct pa_context, 1, 0);
DEFINE_MAP(contexts_1, BPF_MAP_TYPE_HASH, __u64, struct pa_context, 1, 0);
// One value each, whose size the agent sets: stack_word_capacity and room for one more stack.
DEFINE_MAP(stack_words_0, BPF_MAP_TYPE_ARRAY, __u32, __u64, 1, BPF_F_MMAPABLE);
DEFINE_MAP(stack_words_1, BPF_MAP_TYPE_ARRAY, __u32, __u64, 1, BPF_F_MMAPABLE);

// Returns whether the map has the key now. An NMI cannot wait for a lock that its own CPU holds.
PA_INLINE bool insert(void* map, const void* key, const void* value) {
  const long error = bpf_map_update_elem(map, key, value, BPF_NOEXIST);
  if (error == -EBUSY || error == -EDEADLK || error == -ETIMEDOUT) add_to(&state.busy_maps, 1);
  return error == 0 || error == -EEXIST;
}

// Leaves the stack's id in the scratch, and returns whether the buffer has the stack.
VERIFIED_ALONE int store_stack(struct scratch* scratch, __u32 buffer) {
  if (!scratch) return false;
  const struct pa_stack_header* stack = &scratch->sample.stack;
  scratch->stack_hash = pa_mix(scratch->stack_hash, stack->cut);
  if (scratch->stack_hash == PA_EXACT_STACK_ID) scratch->stack_hash++;
  const __u64 id = scratch->stack_hash;
  void* stacks = buffer ? (void*)&stacks_1 : (void*)&stacks_0;
  if (bpf_map_lookup_elem(stacks, &id)) return true;

  __u64* words = array_entry(buffer ? (void*)&stack_words_1 : (void*)&stack_words_0, 0);
  __u64 count = stack->frame_count % PA_MAX_FRAMES + 1;
  __u64 first = __sync_fetch_and_add(&state.use[buffer & 1].stack_words, count);
  if (!words || first >= settings.stack_word_capacity) return false;
  bpf_probe_read_kernel(words + first, count * 8, stack);
  const __u64 place = first;
  return insert(stacks, &id, &place);
}

PA_INLINE __u32 active_buffer(void) { return *(volatile __u32*)&state.active_buffer & 1; }

// Returns whether there was room. `key` is on the stack.
PA_INLINE bool add_to_sum(__u32 buffer, const struct pa_sum_key* key, __u64 value,
                          __u64 data_offsets) {
  void* sums = buffer ? (void*)&sums_1 : (void*)&sums_0;
  struct pa_sum* sum = bpf_map_lookup_elem(sums, key);
  if (!sum) {
    const struct pa_sum empty = {.first_ns = bpf_ktime_get_ns()};
    insert(sums, key, &empty);
    add_to(&state.use[buffer & 1].sums, 1);
    sum = bpf_map_lookup_elem(sums, key);
    if (!sum) return false;
  }
  add_to(&sum->value, value);
  add_to(&sum->samples, 1);
  if (data_offsets) __sync_fetch_and_or(&sum->data_offsets, data_offsets);
  return true;
}

// Returns whether the buffer has the context.
PA_INLINE bool store_context(__u32 buffer, __u64 id, const struct pa_context* context) {
  void* contexts = buffer ? (void*)&contexts_1 : (void*)&contexts_0;
  return id == 0 || bpf_map_lookup_elem(contexts, &id) || insert(contexts, &id, context);
}

VERIFIED_ALONE int add_delta(struct scratch* scratch, __u32 buffer, __u32 index, int has_stack) {
  if (!scratch) return 0;
  const struct pa_sample* sample = &scratch->sample;
  const struct pa_delta* delta = &sample->deltas[index % PA_MAX_MEMBERS];
  struct pa_context context = sample->context;
  if (index != 0) context.data = 0;
  const struct pa_sum_key key = {
      sample->cpu,
      delta->evsel,
      pa_step_at(sample->time_ns, state.started_ns, settings.step_ns),
      sample->task,
      scratch->stack_hash,
      settings.has_contexts ? pa_context_id(&context, settings.hash_seed) : 0};
  enter_in_books(
      delta, has_stack && store_context(buffer, key.context_id, &context) &&
                 add_to_sum(buffer, &key, delta->value, context.data ? sample->data_offsets : 0));
  return 0;
}

PA_INLINE void request_drain_if_half_full(__u32 buffer) {
  struct pa_buffer_use* use = &state.use[buffer & 1];
  if (use->drain_requested || !pa_is_half_full(use, &settings)) return;
  use->drain_requested = wake_agent();
}

PA_INLINE void add_sample(struct scratch* scratch) {
  const struct pa_sample* sample = &scratch->sample;
  const __u32 buffer = active_buffer();
  const int has_stack = store_stack(scratch, buffer);
  for (__u32 i = 0; i < PA_MAX_MEMBERS && i < sample->delta_count; i++) {
    add_delta(scratch, buffer, i, has_stack);
  }
  struct pa_scratch_status* status = status_of(scratch);
  if (status) status->finished_in_kernel++;
  request_drain_if_half_full(buffer);
}
