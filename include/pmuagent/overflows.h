// What an overflow does to the state of its counter. It is plain arithmetic, so that tests can run
// it against a model of the kernel.
#pragma once

#include "pmuagent/counters.h"

// Moves `last` towards the reading, and returns by how much.
PA_INLINE __u64 pa_take_gain(__u64* last, __u64 reading, __u64 most) {
  const __u64 before = *(volatile __u64*)last;
  if (reading <= before) return 0;
  const __u64 gain = reading - before < most ? reading - before : most;
  return __sync_val_compare_and_swap(last, before, before + gain) == before ? gain : 0;
}

// Records as unsampled a count that belongs to no sample's stack.
PA_INLINE void pa_set_aside(struct pa_counter* counter, __u64 count, bool was_dropped) {
  if (count == 0) return;
  __sync_fetch_and_add(&counter->unsampled, count);
  if (was_dropped) __sync_fetch_and_add(&counter->dropped, count);
}

// With a period this short, skid alone often makes a delta a multiple of the period, so that is no
// sign of dropped overflows.
#define PA_PERIOD_OF_MOSTLY_SKID 512

struct pa_period_taken {
  __u64 gain;  // Since the counter's last overflow.
  __u64 kept;  // The part of that which the sample gets.
  bool rest_was_dropped;
};

// A sample usually gets one period. If the gain is several whole periods, the kernel has dropped
// overflows, and the extra periods are unsampled. Any other excess comes from an interrupt so late
// that the driver restarted the period, and the sample keeps it. A software event has no interrupt,
// so its excess is always unsampled. `flags` are the evsel's.
PA_INLINE struct pa_period_taken pa_take_period(struct pa_counter* counter, __u64 reading,
                                                __u64 period, __u32 flags) {
  // A software event's overflow comes from its twin, which the kernel may update first.
  if ((flags & PA_EVSEL_SOFTWARE) && reading + 1 == counter->last + period) reading++;
  struct pa_period_taken taken = {pa_take_gain(&counter->last, reading, -1ULL)};
  // A change or a restart abandons the period in progress, whose counts belong to no sample.
  const bool has_changed = period != counter->period;
  counter->period = period;
  const bool may_be_late = (flags & PA_EVSEL_HARDWARE) &&
                           (period <= PA_PERIOD_OF_MOSTLY_SKID || taken.gain % period != 0);
  taken.rest_was_dropped = !has_changed && !may_be_late;
  taken.kept = taken.gain > period && (has_changed || taken.rest_was_dropped) ? period : taken.gain;
  if (taken.rest_was_dropped && (flags & PA_EVSEL_DRIVER_FILTERS)) {
    __sync_fetch_and_add(&counter->filtered, taken.gain - taken.kept);
  } else {
    pa_set_aside(counter, taken.gain - taken.kept, taken.rest_was_dropped);
  }
  return taken;
}

// A token bucket: it earns one sample each `interval_ns`, and holds at most `most_saved`. This
// takes one out. Returns -1 if the bucket was empty, or else how many samples it had no room for
// since the last call.
PA_INLINE __s64 pa_spend_a_sample(struct pa_counter* counter, __u64 interval_ns, __u64 most_saved,
                                  __u64 now) {
  const __u64 earned = counter->saved_ns + now - counter->sampled_ns;
  const __u64 whole = earned / interval_ns;
  const __u64 unsaved = whole > most_saved ? whole - most_saved : 0;
  counter->saved_ns = earned - (unsaved + (whole != 0)) * interval_ns;
  counter->sampled_ns = now;
  return whole == 0 ? -1 : (__s64)unsaved;
}

enum pa_flood { PA_NO_FLOOD, PA_FLOOD_BEGINS, PA_FLOOD_GOES_ON };

// When a hardware event's rate jumps, it overflows far more often than was asked until the agent
// lengthens its period. Those overflows get no stack, and the first of them measures the new rate.
PA_INLINE enum pa_flood pa_look_for_flood(struct pa_counter* counter, __u64 now) {
  const __u64 interval_ns = counter->flood_interval_ns;
  if (interval_ns == 0) return PA_NO_FLOOD;
  const __s64 unused = pa_spend_a_sample(counter, interval_ns, counter->flood_allowance, now);
  const bool begins = unused < 0 && counter->flood_rate == 0;
  if (begins) {
    const __u64 microseconds = (now - counter->burst_began_ns) / 1000 + 1;
    counter->flood_rate = (counter->last - counter->burst_began_at) * 1000 / microseconds + 1;
  }
  if (begins || unused > 0) {
    counter->burst_began_ns = now;
    counter->burst_began_at = counter->last;
  }
  return begins ? PA_FLOOD_BEGINS : unused < 0 ? PA_FLOOD_GOES_ON : PA_NO_FLOOD;
}

// The kernel's `hw.interrupts` counts an event's overflows since the last tick, or is this.
#define PA_THROTTLED (-1ULL)

// The kernel's limit follows the mean time of about 128 interrupts, and changes without a sign. So
// the agent reads it again after every so many overflows that share their tick with another.
#define PA_CROWDED_OVERFLOWS_PER_LOOK 32

#define PA_NS_BETWEEN_LOOKS 1000000  // On the whole host, however many CPUs it has.

// Returns whether the agent has to look at the periods. `crowded` is shared by a CPU's counters,
// and `asked_ns` by all.
PA_INLINE bool pa_needs_a_look(struct pa_counter* counter, __u64* crowded, __u64* asked_ns,
                               __u64 interrupts, __u64 now) {
  bool is_needed = counter->awaited == PA_OVERFLOW_AWAITED;
  if (is_needed) counter->awaited = PA_OVERFLOW_HAS_COME;
  const bool is_paced = counter->flood_interval_ns != 0;
  if (interrupts == PA_THROTTLED) {
    is_needed |= counter->throttled_ns == 0;
    counter->throttled_ns = now;
  } else if (is_paced && interrupts > 1 && ++*crowded % PA_CROWDED_OVERFLOWS_PER_LOOK == 0 &&
             now > *asked_ns + PA_NS_BETWEEN_LOOKS) {
    *asked_ns = now;
    is_needed = true;
  }
  return is_needed;
}
