// Reads counters, and accounts for each count in the counter's books: the totals in struct
// pa_counter, which docs/recording.md explains. One of our programs can interrupt another on the
// same CPU, so the totals are updated atomically.
#pragma once

#include "bpf/common.h"
#include "bpf/evsels.h"
#include "bpf/pacing.h"
#include "bpf/target.h"

DEFINE_MAP(perf_events, BPF_MAP_TYPE_PERF_EVENT_ARRAY, __u32, __u32, 1, 0);
// With :S, what each thread counted between its last sample and leaving a CPU. The thread's next
// sample takes it. The key is carry_key().
DEFINE_MAP(carried, BPF_MAP_TYPE_HASH, __u64, __u64, 1, 0);

// The task that the last switch we saw on this CPU went to.
DEFINE_MAP(expected_tasks, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, __u64, 1, 0);

// Returns whether a context switch was missed, so that the running task is not the one that the
// last switch went to. Some kernels do not run the BPF program at every switch.
PA_INLINE bool is_task_unexpected(void) {
  const __u64* expected = array_entry(&expected_tasks, 0);
  return expected && *expected != 0 && *expected != CURRENT_TASK;
}

PA_INLINE __u64 carry_key(__u32 evsel_id) { return bpf_get_current_pid_tgid() << 32 | evsel_id; }

// Returns the event's count on this CPU, or 0 if it cannot be read. bpf_perf_event_read gives no
// enabled or running time, but every kernel allows it.
VERIFIED_ALONE __u64 reading_of(__u32 evsel_id) {
  const struct pa_evsel* evsel = array_entry(&evsels, evsel_id);
  const struct pa_counter* counter = counter_here(evsel_id);
  if (!evsel || !counter) return 0;
  if (evsel->flags & PA_EVSEL_COUNTED_BY_BPF) return *(volatile __u64*)&counter->own_count;
  const __s64 reading = bpf_perf_event_read(&perf_events, slot_here(evsel_id));
  return reading < 0 ? 0 : reading;
}

PA_INLINE __u64* entry_for(struct pa_counter* counter, int task_class) {
  return task_class == TASK_IDLE       ? &counter->idle
         : task_class == TASK_FILTERED ? &counter->filtered
                                       : &counter->pending;
}

// Returns the part of a delta that this sample keeps. The kernel silently drops a clock's ticks
// while another BPF program runs, or on a throttled CPU. If another task ran at the tick before
// such a gap, the sample keeps one period and the rest is unsampled. The leader is read first, and
// the members that it reads keep the same share of their deltas.
PA_INLINE __u64 set_aside_missed_ticks(struct scratch* scratch, const struct pa_evsel* evsel,
                                       struct pa_counter* counter, __u64 delta) {
  if (evsel->interval_ns) {
    const __u64 task = bpf_get_current_pid_tgid();
    const bool has_gap = task != counter->previous_task && delta > 2 * evsel->interval_ns;
    scratch->sampled_share = has_gap ? WHOLE_SHARE * evsel->interval_ns / delta : WHOLE_SHARE;
    scratch->rest_was_dropped = true;
    counter->previous_task = task;
  }
  if (scratch->sampled_share == WHOLE_SHARE) return delta;
  const __u64 kept = delta * scratch->sampled_share / WHOLE_SHARE;
  pa_set_aside(counter, delta - kept, scratch->rest_was_dropped);
  return kept;
}

// Returns the count that an overflow's sample gets, and notes what share of the gain that is.
PA_INLINE __u64 take_period(struct scratch* scratch, const struct pa_evsel* evsel,
                            struct pa_counter* counter) {
  const struct pa_period_taken taken =
      pa_take_period(counter, scratch->overflow_reading, scratch->overflow_period,
                     evsel->flags & ~settings.unused_flags);
  scratch->rest_was_dropped = taken.rest_was_dropped;
  scratch->sampled_share =
      taken.kept == taken.gain ? WHOLE_SHARE : WHOLE_SHARE * taken.kept / taken.gain;
  return taken.kept;
}

// Reads a counter, and adds its delta to `idle`, `filtered` or `pending`. Returns whether the delta
// is the target's, and so needs a stack.
VERIFIED_ALONE int read_counter(struct scratch* scratch, __u32 evsel_id, int task_class,
                                int in_user_mode) {
  const struct pa_evsel* evsel = array_entry(&evsels, evsel_id);
  struct pa_counter* counter = counter_here(evsel_id);
  if (!scratch || !evsel || !counter) return false;
  // A tracepoint's or a probe's hit takes one count at most. Any more are from hits at which the
  // kernel did not run this program.
  __u64 delta = has_flag(evsel, PA_EVSEL_HARDWARE) || (evsel->flags & PA_EVSEL_SOFTWARE)
                    ? take_period(scratch, evsel, counter)
                    : pa_take_gain(&counter->last, reading_of(evsel_id),
                                   evsel->flags & PA_EVSEL_HITS ? 1 : -1ULL);
  // A task that has preempted this one may have taken the count that was read, and left its own.
  if (delta == 0 && (evsel->flags & PA_EVSEL_HITS) && has_flag(evsel, PA_EVSEL_COUNTED_BY_BPF))
    delta = pa_take_gain(&counter->last, reading_of(evsel_id), 1);
  if (evsel->flags & PA_EVSEL_READ_AT_TICKS)
    delta = set_aside_missed_ticks(scratch, evsel, counter, delta);
  if (settings.carries_counts && (evsel->flags & PA_EVSEL_CARRIED) && is_task_unexpected()) {
    add_to(&counter->unsampled, delta);
    return false;
  }
  if (evsel->flags & PA_EVSEL_CLOCK) {
    const __u32 excluded = in_user_mode ? PA_EVSEL_EXCLUDE_USER : PA_EVSEL_EXCLUDE_KERNEL;
    if (task_class == TASK_TARGET && (evsel->flags & excluded)) task_class = TASK_FILTERED;
  }
  add_to(entry_for(counter, task_class), delta);
  return task_class == TASK_TARGET && delta != 0;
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
    add_to(&counter->unsampled, -brought);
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
  if (has_flag(evsel, PA_EVSEL_HARDWARE) && is_in_flood(evsel_id)) return false;
  if (!owed || !is_stack_due(evsel_id)) return false;
  scratch->sample.delta_count = 0;
  for (__u32 i = 0; i < PA_MAX_MEMBERS && i < evsel->member_count; i++) {
    claim_pending(scratch, evsel->members[i]);
  }
  return scratch->sample.delta_count != 0;
}

PA_INLINE void enter_in_books(const struct pa_delta* delta, bool has_stack) {
  struct pa_counter* counter = counter_here(delta->evsel);
  if (!counter || delta->evsel == PA_WAKER_EVSEL) return;
  add_to(has_stack ? &counter->attributed : &counter->lost, delta->value);
}
