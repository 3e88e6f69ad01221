// Samples things that have a size of their own: waits by their length, and allocations by their
// bytes.
#pragma once

#include "bpf/counters.h"

// Decides whether an amount is sampled, and with what value. An amount of at least `stride` is
// always sampled, as it is. Smaller ones are summed, and the one that takes the sum past a random
// threshold gets the threshold's worth, so each is chosen in proportion to its size. `has_stack`
// means that a stack will be taken anyway, so a small amount keeps its own size too. The stride
// grows while stacks are taken more often than once in `interval_ns`.
VERIFIED_ALONE int weigh_amount(struct scratch* scratch, __u32 evsel_id, __u64 amount,
                                int has_stack) {
  const struct pa_evsel* evsel = array_entry(&evsels, evsel_id);
  struct pa_counter* counter = counter_here(evsel_id);
  if (!scratch || !evsel || !counter || !counter->armed || amount == 0) return 0;
  add_to(&counter->own_count, amount);
  add_to(&counter->last, amount);
  const __u64 stride = counter->stride;
  const bool is_small = amount < stride;
  __u64 value = amount;
  if (is_small && !has_stack) {
    const __u64 threshold = counter->threshold ?: stride + bpf_get_prandom_u32() % stride;
    counter->threshold = threshold;
    // A probe's program may be preempted by another on this CPU.
    const __u64 pending = __sync_fetch_and_add(&counter->pending, amount) + amount;
    value = pending - pending % threshold;
    if (value == 0 ||
        __sync_val_compare_and_swap(&counter->pending, pending, pending - value) != pending)
      return 0;
    counter->threshold = 0;
  }
  add_to_sample(&scratch->sample, evsel_id, value);
  if (is_small && has_stack) return 0;
  const __s64 unused =
      spend_a_sample(counter, evsel->interval_ns, SAVED_SAMPLES, bpf_ktime_get_ns());
  const __u64 step = stride / 16;
  counter->stride = stride + (unused < 0 ? step + 1000 : -step * (unused < 8 ? unused : 8));
  return 0;
}
