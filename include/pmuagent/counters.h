// What BPF knows of each evsel, and of each counter: an evsel on one CPU.
#pragma once

#include "pmuagent/types.h"

#define PA_MAX_MEMBERS 32  // Counters that one overflow can read.

enum pa_evsel_flags {
  // A clock runs whatever the CPU does, so it ticks at every level and BPF applies the exclusions.
  PA_EVSEL_CLOCK = 1,
  PA_EVSEL_EXCLUDE_USER = 2,
  PA_EVSEL_EXCLUDE_KERNEL = 4,
  PA_EVSEL_READ_AT_TICKS = 8,  // At the regular overflows of a clock or a hardware counter.
  PA_EVSEL_PACED = 16,
  PA_EVSEL_HITS = 32,            // Its program runs once for each count.
  PA_EVSEL_COUNTED_BY_BPF = 64,  // It has no perf counter.
  PA_EVSEL_EXACT = 128,          // Added up for each process at every context switch.
  PA_EVSEL_CARRIED = 256,        // Kept for a thread's own next sample at every context switch.
  PA_EVSEL_HARDWARE = 512,       // A PMU interrupts once in each period.
  PA_EVSEL_PRECISE = 1024,
  PA_EVSEL_DATA = 2048,      // Its samples keep their data address.
  PA_EVSEL_SOFTWARE = 4096,  // It overflows exactly at the end of each period, and is no clock.
  PA_EVSEL_DRIVER_FILTERS = 8192,  // The driver discards the samples that were not asked for.
};

// Keyed by evsel id.
struct pa_evsel {
  __u32 flags;
  __u32 member_count;
  __u64 interval_ns;              // A clock's period, or the wanted time between paced samples.
  __u64 hits_per_sample;          // 0 unless it has a hook and is not paced.
  __u16 members[PA_MAX_MEMBERS];  // The evsel ids that its overflow reads, its own first.
};

// The agent asks to be woken at a counter's next overflow, to change its period then.
enum pa_awaited { PA_NOT_AWAITED, PA_OVERFLOW_AWAITED, PA_OVERFLOW_HAS_COME };

// Keyed by (cpu, evsel id); see pa_counter_slot. Only that CPU writes it while the counter runs.
struct pa_counter {
  __u64 last;  // The latest reading. It equals the sum of the next six.
  __u64 attributed;
  __u64 idle;
  __u64 filtered;
  __u64 lost;
  __u64 pending;    // The target's, and waiting for the next stack.
  __u64 unsampled;  // Known to belong to no sample: nobody can tell which stack gained it.
  __u64 dropped;    // The part of `unsampled` at whose overflows the kernel ran no program.

  __u64 previous_task;  // Clocks: who ran at the last tick.
  __u64 sampled_ns;     // Paced events: when the last stack was taken,
  __u64 stride;         // the mean count between stacks,
  __u64 threshold;      // and the count at which the next is due.
  __u64 saved_ns;       // Time in which no stack was taken.
  __u64 own_count;      // The count of an event that has no perf counter.
  __u64 armed;          // BPF adds to `own_count` only while this is set.
  __u64 exact_last;     // The reading at the last context switch.
  __u64 exact_lost;

  __u64 period;                  // The one that ended at the last overflow; 0 after a restart.
  __u64 flood_interval_ns;       // Overflows that keep coming sooner are a flood. 0 for no limit.
  __u64 flood_allowance;         // How many early overflows are allowed before it is a flood.
  __u64 burst_began_ns;          // When the current run of early overflows began.
  __u64 burst_began_at;          // The counter's reading at that time.
  __u64 flood_rate;              // Counts in a millisecond. BPF sets it, and the agent takes it.
  __u64 awaited;                 // A pa_awaited.
  __u64 throttled_ns;            // When the kernel last stopped it. The agent takes this too.
} __attribute__((aligned(64)));  // Whole cache lines, so that CPUs share none.

PA_INLINE __u32 pa_counter_slot(__u32 cpu, __u32 evsel, __u32 evsel_count) {
  return cpu * evsel_count + evsel;
}

// There is one of these for each scratch buffer. The agent maps them, to wait for programs and to
// add up their counts.
struct pa_scratch_status {
  __u64 sequence;  // Odd while a program has it, so that the agent can wait for it to leave.
  __u64 finished_in_kernel;
  __u64 cut_for_lack_of_room;  // Samples that missed and could not be handed over with a stack.
  __u64 cut_for_busy_ring;     // Likewise, though the ring had room: its lock was held.
  __u64 cut_in_kernel_entry;   // The thread's user registers were in no known place.
  __u64 busy_ns;
  __u64 padding[2];
};
