// Reads counters and keeps their books. One of our programs can interrupt another on the same CPU,
// so the books change only atomically.
#pragma once

#include "bpf/common.h"
#include "bpf/target.h"

DEFINE_MAP(evsels, BPF_MAP_TYPE_ARRAY, __u32, struct pa_evsel, 1, 0);
DEFINE_MAP(counters, BPF_MAP_TYPE_ARRAY, __u32, struct pa_counter, 1, BPF_F_MMAPABLE);
DEFINE_MAP(perf_events, BPF_MAP_TYPE_PERF_EVENT_ARRAY, __u32, __u32, 1, 0);
// With :S, what a thread gained before it last left a CPU. See carry_key.
DEFINE_MAP(carried, BPF_MAP_TYPE_HASH, __u64, __u64, 1, 0);

PA_INLINE __u32 slot_here(__u32 evsel_id) {
  return pa_counter_slot(bpf_get_smp_processor_id(), evsel_id, settings.evsel_count);
}

PA_INLINE struct pa_counter* counter_here(__u32 evsel_id) {
  return array_entry(&counters, slot_here(evsel_id));
}

PA_INLINE __u64 carry_key(__u32 evsel_id) { return bpf_get_current_pid_tgid() << 32 | evsel_id; }

// 0 if it cannot be read here. This helper gives no times, but no kernel refuses it.
VERIFIED_ALONE __u64 reading_of(__u32 evsel_id) {
  const struct pa_evsel* evsel = array_entry(&evsels, evsel_id);
  const struct pa_counter* counter = counter_here(evsel_id);
  if (!evsel || !counter) return 0;
  if (evsel->flags & PA_EVSEL_COUNTED_BY_BPF) return counter->own_count;
  const __s64 reading = bpf_perf_event_read(&perf_events, slot_here(evsel_id));
  return reading < 0 ? 0 : reading;
}

// Moves `last` towards the reading, and returns by how much.
PA_INLINE __u64 take_gain(__u64* last, __u64 reading, __u64 most) {
  const __u64 before = *(volatile __u64*)last;
  if (reading <= before) return 0;
  const __u64 gain = reading - before < most ? reading - before : most;
  return __sync_val_compare_and_swap(last, before, before + gain) == before ? gain : 0;
}

PA_INLINE __u64* entry_for(struct pa_counter* counter, int task_class) {
  return task_class == TASK_IDLE       ? &counter->idle
         : task_class == TASK_FILTERED ? &counter->filtered
                                       : &counter->pending;
}

// The kernel drops ticks without a word: while another BPF program runs, or on a throttled CPU.
// What was gained in the gap is only known to be this task's if it ran before the gap too. The
// leader is read first, and judges for the members that it reads.
PA_INLINE __u64 set_aside_missed_ticks(struct scratch* scratch, const struct pa_evsel* evsel,
                                       struct pa_counter* counter, __u64 delta) {
  if (evsel->interval_ns) {
    const __u64 task = bpf_get_current_pid_tgid();
    const bool has_gap = task != counter->previous_task && delta > 2 * evsel->interval_ns;
    scratch->periods_since_tick = has_gap ? delta / evsel->interval_ns : 1;
    counter->previous_task = task;
  }
  const __u64 kept = delta / scratch->periods_since_tick;
  if (kept != delta) add_to(&counter->ownerless, delta - kept);
  return kept;
}

// Enters what a counter has gained in its books. Returns whether it is owed a stack here.
VERIFIED_ALONE int read_counter(struct scratch* scratch, __u32 evsel_id, int task_class,
                                int in_user_mode) {
  const struct pa_evsel* evsel = array_entry(&evsels, evsel_id);
  struct pa_counter* counter = counter_here(evsel_id);
  if (!scratch || !evsel || !counter) return false;
  // A hit takes one count and no more: any others are those of hits that we were not shown.
  __u64 delta =
      take_gain(&counter->last, reading_of(evsel_id), evsel->flags & PA_EVSEL_HITS ? 1 : -1ULL);
  if (evsel->flags & PA_EVSEL_READ_AT_TICKS)
    delta = set_aside_missed_ticks(scratch, evsel, counter, delta);
  if (evsel->flags & PA_EVSEL_CLOCK) {
    const __u32 excluded = in_user_mode ? PA_EVSEL_EXCLUDE_USER : PA_EVSEL_EXCLUDE_KERNEL;
    if (task_class == TASK_TARGET && (evsel->flags & excluded)) task_class = TASK_FILTERED;
  }
  add_to(entry_for(counter, task_class), delta);
  return task_class == TASK_TARGET && delta != 0;
}

// Samples are saved up in quiet times and spent in bursts. Returns how many were earned and could
// not be saved, or -1 if there was none left to spend.
#define SAVED_SAMPLES 64
PA_INLINE __s64 spend_a_sample(const struct pa_evsel* evsel, struct pa_counter* counter,
                               __u64 now) {
  const __u64 earned = counter->saved_ns + now - counter->sampled_ns;
  const __u64 whole = earned / evsel->interval_ns;
  const __u64 unsaved = whole > SAVED_SAMPLES ? whole - SAVED_SAMPLES : 0;
  counter->saved_ns = earned - (unsaved + (whole != 0)) * evsel->interval_ns;
  counter->sampled_ns = now;
  return whole == 0 ? -1 : unsaved;
}

// The kernel's frequency mode overshoots on bursts of software events and then stays silent. So
// these overflow often, and we choose which overflows get a stack: every `stride` counts, with
// jitter. The stride grows by a 64th at a time, which keeps it a small part of any burst, and only
// once the saved samples are spent. It shrinks by as much for each one that goes unused.
#define SILENCE_NS 1000000000
VERIFIED_ALONE int is_stack_due(__u32 evsel_id) {
  const struct pa_evsel* evsel = array_entry(&evsels, evsel_id);
  struct pa_counter* counter = counter_here(evsel_id);
  if (!evsel || !counter) return false;
  const __u64 period = evsel->hits_per_sample;
  if (period > 1) {
    if (counter->pending < (counter->threshold ?: period)) return false;
    // Exactly every Nth hit would keep step with a loop.
    counter->threshold = (period + 1) / 2 + bpf_get_prandom_u32() % (period | 1);
  }
  if (!(evsel->flags & PA_EVSEL_PACED)) return true;
  const __u64 now = bpf_ktime_get_ns();
  const __u64 elapsed = now - counter->sampled_ns;
  const bool after_silence = elapsed > SILENCE_NS + 4 * evsel->interval_ns;
  if (!after_silence && counter->pending < counter->threshold) return false;
  const __s64 unused = spend_a_sample(evsel, counter, now);
  if (after_silence) {
    // What a burst left so long ago is not this stack's.
    if (counter->stride > 1 && counter->pending > 1)
      add_to(&counter->ownerless, __sync_lock_test_and_set(&counter->pending, 1) - 1);
    counter->stride = 1;
  } else {
    // No stride can be finer than the kernel's period, so there is no need to grow through those.
    if (unused < 0 && counter->stride < counter->pending / 2)
      counter->stride = counter->pending / 2;
    const __u64 step = counter->stride / 64 + 1;
    const __u64 shrink = unused > 0 ? step * unused : 0;
    const __u64 next = counter->stride + (unused < 0 ? step : 0);
    counter->stride = shrink < next / 2 ? next - shrink : (next + 1) / 2;
  }
  counter->threshold = (counter->stride + 1) / 2 + bpf_get_prandom_u32() % counter->stride;
  return true;
}

PA_INLINE void add_to_sample(struct pa_sample* sample, __u32 evsel_id, __u64 value) {
  if (value == 0) return;
  struct pa_delta* delta = &sample->deltas[sample->delta_count++ % PA_MAX_MEMBERS];
  delta->evsel = evsel_id;
  delta->value = value;
}

// Moves a counter's pending count into the sample.
VERIFIED_ALONE int claim_pending(struct scratch* scratch, __u32 evsel_id) {
  const struct pa_evsel* evsel = array_entry(&evsels, evsel_id);
  struct pa_counter* counter = counter_here(evsel_id);
  if (!scratch || !evsel || !counter) return 0;
  __u64 value = __sync_lock_test_and_set(&counter->pending, 0);
  if (evsel->hits_per_sample == 1 && value > 1) {
    // The rest belongs to a hit whose program this one has interrupted.
    add_to(&counter->pending, value - 1);
    value = 1;
  }
  if (settings.carries_counts && (evsel->flags & PA_EVSEL_CARRIED)) {
    const __u64 key = carry_key(evsel_id);
    __u64* earlier = bpf_map_lookup_elem(&carried, &key);
    const __u64 brought = earlier ? __sync_lock_test_and_set(earlier, 0) : 0;
    add_to(&counter->ownerless, -brought);
    value += brought;
  }
  add_to_sample(&scratch->sample, evsel_id, value);
  return 0;
}

// Reads the counters that an event is responsible for. Returns whether they now need a stack.
VERIFIED_ALONE int collect_deltas(struct scratch* scratch, __u32 evsel_id, int in_user_mode) {
  const struct pa_evsel* evsel = array_entry(&evsels, evsel_id);
  if (!evsel || !scratch) return false;
  const int task_class = classify_task(&scratch->sample.task, CURRENT_TASK);
  int owed = read_counter(scratch, evsel_id, task_class, in_user_mode);
  if (!owed && (evsel->flags & PA_EVSEL_HITS) && task_class == TASK_TARGET) return false;
  for (__u32 i = 1; i < PA_MAX_MEMBERS && i < evsel->member_count; i++) {
    owed |= read_counter(scratch, evsel->members[i], task_class, in_user_mode);
  }
  if (!owed || !is_stack_due(evsel_id)) return false;
  scratch->sample.delta_count = 0;
  for (__u32 i = 0; i < PA_MAX_MEMBERS && i < evsel->member_count; i++) {
    claim_pending(scratch, evsel->members[i]);
  }
  return scratch->sample.delta_count != 0;
}

PA_INLINE void settle(const struct pa_delta* delta, bool has_stack) {
  struct pa_counter* counter = counter_here(delta->evsel);
  if (!counter) return;
  add_to(has_stack ? &counter->attributed : &counter->lost, delta->value);
}
