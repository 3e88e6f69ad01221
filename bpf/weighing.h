// Samples things that have a size of their own: waits by their length, and allocations by their
// bytes.
#pragma once

#include "bpf/counters.h"

// Returns the value with which an amount is sampled, or 0. An amount of at least `stride` is always
// sampled, as it is. Smaller ones are summed in `pending`, and the one that takes the sum past a
// random threshold gets the threshold's worth, so each is chosen in proportion to its size.
// `has_stack` means that a stack will be taken anyway, so a small amount keeps its own size too.
// The stride grows while stacks are taken more often than once in `interval_ns`.
VERIFIED_ALONE __u64 weigh_amount(struct pa_counter* pacing, __u64 interval_ns, __u64 amount,
                                  int has_stack) {
  if (!pacing) return 0;
  const __u64 stride = pacing->stride;
  __u64 value = amount;
  if (amount < stride) {
    if (has_stack) return amount;
    const __u64 threshold = pacing->threshold ?: stride + bpf_get_prandom_u32() % stride;
    pacing->threshold = threshold;
    // A probe's program may be preempted by another on this CPU.
    const __u64 pending = __sync_fetch_and_add(&pacing->pending, amount) + amount;
    value = pending - pending % threshold;
    if (value == 0 ||
        __sync_val_compare_and_swap(&pacing->pending, pending, pending - value) != pending)
      return 0;
    pacing->threshold = 0;
  }
  const __s64 unused = pa_spend_a_sample(pacing, interval_ns, SAVED_SAMPLES, bpf_ktime_get_ns());
  const __u64 step = stride / 16;
  pacing->stride = stride + (unused < 0 ? step + 1000 : -step * (unused < 8 ? unused : 8));
  return value;
}
