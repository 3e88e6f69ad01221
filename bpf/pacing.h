// Decides which overflows and hits get a stack, so that a burst of them cannot take over a CPU.
#pragma once

#include "bpf/common.h"
#include "bpf/evsels.h"

// A token bucket: it earns one sample each `interval_ns`, and holds at most `most_saved`. This
// takes one out. Returns -1 if the bucket was empty, or else how many samples it had no room for
// since the last call.
#define SAVED_SAMPLES 64
PA_INLINE __s64 spend_a_sample(struct pa_counter* counter, __u64 interval_ns, __u64 most_saved,
                               __u64 now) {
  const __u64 earned = counter->saved_ns + now - counter->sampled_ns;
  const __u64 whole = earned / interval_ns;
  const __u64 unsaved = whole > most_saved ? whole - most_saved : 0;
  counter->saved_ns = earned - (unsaved + (whole != 0)) * interval_ns;
  counter->sampled_ns = now;
  return whole == 0 ? -1 : unsaved;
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
  const __s64 unused = spend_a_sample(counter, evsel->interval_ns, SAVED_SAMPLES, now);
  if (after_silence) {
    // The pending counts are from a burst long ago, so they do not belong to this stack.
    if (counter->stride > 1 && counter->pending > 1)
      add_to(&counter->unsampled, __sync_lock_test_and_set(&counter->pending, 1) - 1);
    counter->stride = 1;
  } else if (bpf_ringbuf_query(&messages, BPF_RB_AVAIL_DATA) > settings.ring_bytes / 4) {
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

// Returns whether this overflow is part of a flood, and so gets no stack. When a hardware event's
// rate jumps, it overflows far too often until the agent lengthens its period. The flood's first
// overflow measures the new rate and wakes the agent.
VERIFIED_ALONE int is_in_flood(__u32 evsel_id) {
  struct pa_counter* counter = counter_here(evsel_id);
  const __u64 interval_ns = counter ? counter->flood_interval_ns : 0;
  if (!counter || interval_ns == 0) return false;
  const __u64 now = bpf_ktime_get_ns();
  const __s64 unused = spend_a_sample(counter, interval_ns, counter->flood_allowance, now);
  if (unused < 0 && counter->flood_rate == 0) {
    const __u64 microseconds = (now - counter->burst_began_ns) / 1000 + 1;
    counter->flood_rate = (counter->last - counter->burst_began_at) * 1000 / microseconds + 1;
    state.needs_periods = true;
    wake_agent();
  } else if (unused <= 0) {
    return unused < 0;
  }
  counter->burst_began_ns = now;
  counter->burst_began_at = counter->last;
  return unused < 0;
}
