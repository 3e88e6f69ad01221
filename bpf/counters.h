// Reads counters and keeps their books.
#pragma once

#include "bpf/common.h"
#include "bpf/target.h"

DEFINE_MAP(evsels, BPF_MAP_TYPE_ARRAY, __u32, struct pa_evsel, 1, 0);
DEFINE_MAP(counters, BPF_MAP_TYPE_ARRAY, __u32, struct pa_counter, 1, BPF_F_MMAPABLE);
DEFINE_MAP(perf_events, BPF_MAP_TYPE_PERF_EVENT_ARRAY, __u32, __u32, 1, 0);

PA_INLINE __u32 slot_here(__u32 evsel_id) {
  return pa_counter_slot(bpf_get_smp_processor_id(), evsel_id, settings.evsel_count);
}

PA_INLINE struct pa_counter* counter_here(__u32 evsel_id) {
  return array_entry(&counters, slot_here(evsel_id));
}

// The kernel drops ticks without a word: while another BPF program runs, or on a throttled CPU.
// What was gained in the gap is only known to be this task's if it ran before the gap too. The
// leader is read first, and judges for the members that it reads.
PA_INLINE __u64 set_aside_missed_ticks(const struct pa_evsel* evsel, struct pa_counter* counter,
                                       __u64 delta) {
  struct scratch* scratch = this_scratch();
  if (!scratch) return delta;
  if (evsel->interval_ns) {
    const __u64 task = bpf_get_current_pid_tgid();
    const bool has_gap = task != counter->previous_task && delta > 2 * evsel->interval_ns;
    scratch->periods_since_tick = has_gap ? delta / evsel->interval_ns : 1;
    counter->previous_task = task;
  }
  const __u64 kept = delta / scratch->periods_since_tick;
  counter->ownerless += delta - kept;
  return kept;
}

// Enters what a counter has gained in its books. Returns whether it is owed a stack here.
VERIFIED_ALONE int read_counter(__u32 evsel_id, int task_class, int in_user_mode) {
  const struct pa_evsel* evsel = array_entry(&evsels, evsel_id);
  struct pa_counter* counter = counter_here(evsel_id);
  if (!evsel || !counter) return false;
  // This helper gives no times, which we do not need, but no kernel refuses it.
  const __s64 reading = bpf_perf_event_read(&perf_events, slot_here(evsel_id));
  if (reading < (__s64)counter->last) return false;
  __u64 delta = reading - counter->last;
  counter->last = reading;

  if (evsel->flags & PA_EVSEL_READ_AT_TICKS) delta = set_aside_missed_ticks(evsel, counter, delta);
  if (evsel->flags & PA_EVSEL_CLOCK) {
    const __u32 excluded = in_user_mode ? PA_EVSEL_EXCLUDE_USER : PA_EVSEL_EXCLUDE_KERNEL;
    if (task_class == TASK_TARGET && (evsel->flags & excluded)) task_class = TASK_FILTERED;
  }
  if (task_class == TASK_IDLE) {
    counter->idle += delta;
  } else if (task_class == TASK_FILTERED) {
    counter->filtered += delta;
  } else {
    counter->pending += delta;
  }
  return task_class == TASK_TARGET && counter->pending != 0;
}

// The kernel's frequency mode overshoots on bursts of software events and then stays silent. So
// these overflow often, and we choose which overflows get a stack: every `stride` counts, with
// jitter. The stride grows by a 64th at a time, which keeps it a small part of any burst, and only
// once the samples that quiet times have saved are spent.
#define SAVED_SAMPLES 64
#define SILENCE_NS 1000000000
VERIFIED_ALONE int is_stack_due(__u32 evsel_id) {
  const struct pa_evsel* evsel = array_entry(&evsels, evsel_id);
  struct pa_counter* counter = counter_here(evsel_id);
  if (!evsel || !counter || !(evsel->flags & PA_EVSEL_PACED)) return true;
  const __u64 now = bpf_ktime_get_ns();
  const __u64 elapsed = now - counter->sampled_ns;
  if (elapsed > SILENCE_NS + 4 * evsel->interval_ns) {
    // What a burst left so long ago is not this stack's.
    if (counter->stride > 1 && counter->pending > 1) {
      counter->ownerless += counter->pending - 1;
      counter->pending = 1;
    }
    counter->stride = 1;
  } else if (counter->pending < counter->threshold) {
    return false;
  } else {
    const __u64 step = counter->stride / 64 + 1;
    const __u64 shrink = step * elapsed / evsel->interval_ns;
    const __u64 next = counter->stride + (counter->saved_ns < evsel->interval_ns ? step : 0);
    counter->stride = shrink < next / 2 ? next - shrink : (next + 1) / 2;
  }
  const __u64 most_saved = SAVED_SAMPLES * evsel->interval_ns;
  const __u64 saved =
      counter->saved_ns + elapsed < most_saved ? counter->saved_ns + elapsed : most_saved;
  counter->saved_ns = saved > evsel->interval_ns ? saved - evsel->interval_ns : 0;
  counter->sampled_ns = now;
  counter->threshold = (counter->stride + 1) / 2 + bpf_get_prandom_u32() % counter->stride;
  return true;
}

// Moves a counter's pending count into the sample.
VERIFIED_ALONE int claim_pending(__u32 evsel_id) {
  struct scratch* scratch = this_scratch();
  struct pa_counter* counter = counter_here(evsel_id);
  if (!scratch || !counter || counter->pending == 0) return 0;
  struct pa_delta* delta = &scratch->sample.deltas[scratch->sample.delta_count++ % PA_MAX_MEMBERS];
  delta->evsel = evsel_id;
  delta->value = counter->pending;
  counter->pending = 0;
  return 0;
}

PA_INLINE void settle(const struct pa_delta* delta, bool has_stack) {
  struct pa_counter* counter = counter_here(delta->evsel);
  if (!counter) return;
  if (has_stack) {
    counter->attributed += delta->value;
    counter->samples++;
  } else {
    counter->lost += delta->value;
  }
}
