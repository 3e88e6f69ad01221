// Decides which overflows and hits get a stack, so that a burst of them cannot take over a CPU.
#pragma once

#include "bpf/common.h"
#include "bpf/evsels.h"
#include "pmuagent/overflows.h"

#define SAVED_SAMPLES 64

PA_INLINE bool is_agent_behind(void) {
  return bpf_ringbuf_query(&messages, BPF_RB_AVAIL_DATA) > settings.ring_bytes / 4;
}

// Returns whether this overflow or hit gets a stack. The kernel's frequency mode overshoots on a
// burst of software events, and then takes no samples for a long time. So these events overflow
// often, and BPF takes a stack every `stride` counts, with jitter. While the token bucket is empty,
// each stack lengthens the stride by a 64th, which keeps it a small part of any burst. Each sample
// that the bucket has no room for shortens it by as much.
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
  if (!has_flag(evsel, PA_EVSEL_PACED)) return true;
  const __u64 now = bpf_ktime_get_ns();
  const __u64 elapsed = now - counter->sampled_ns;
  const bool after_silence = elapsed > SILENCE_NS + 4 * evsel->interval_ns;
  if (!after_silence && counter->pending < counter->threshold) return false;
  const __s64 unused = pa_spend_a_sample(counter, evsel->interval_ns, SAVED_SAMPLES, now);
  if (after_silence) {
    // The pending counts are from a burst long ago, so they do not belong to this stack.
    if (counter->stride > 1 && counter->pending > 1)
      add_to(&counter->unsampled, __sync_lock_test_and_set(&counter->pending, 1) - 1);
    counter->stride = 1;
  } else if (is_agent_behind()) {
    // In code whose rules are not loaded yet, each sample goes to the agent with a copy of its
    // stack. A burst there would fill the ring before small steps had slowed it down.
    counter->stride += counter->stride / 4 + 1;
  } else {
    // A stride shorter than the kernel's sample period has no effect, so skip past such values.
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

PA_INLINE void ask_for_periods(void) {
  state.needs_periods = true;
  wake_agent();
}

// Returns whether this overflow is part of a flood, and so gets no stack.
VERIFIED_ALONE int is_in_flood(__u32 evsel_id) {
  struct pa_counter* counter = counter_here(evsel_id);
  const enum pa_flood flood =
      counter ? pa_look_for_flood(counter, bpf_ktime_get_ns()) : PA_NO_FLOOD;
  if (flood == PA_FLOOD_BEGINS) ask_for_periods();
  return flood != PA_NO_FLOOD;
}
