// Runs at each overflow of a sampling event: reads the counters that the event is responsible for,
// and adds what they gained to the current stack. On x86-64 a hardware overflow is an NMI.
#pragma once

#include "bpf/data_address.h"
#include "bpf/sample.h"

// Finds the count at which the period ended, so that what was counted during the skid goes to the
// next period. It uses the count that the driver has just read. Reading the counter again would
// cause a VM exit in a guest, and would make Intel's driver drain the PEBS buffer while it is
// already draining it. From Linux 6.13 on, that driver updates a precise event's count only after
// this program has run, so the result is then one period behind.
PA_INLINE void read_overflowed_counter(struct overflow* overflow, struct scratch* scratch) {
  struct perf_event* event = BPF_CORE_READ((struct bpf_perf_event_data_kern*)overflow, event);
  __s64 count = 0;
  __s64 left = 0;
  bpf_core_read(&count, sizeof(count), &event->count);
  bpf_core_read(&left, sizeof(left), &event->hw.period_left);
  const __s64 reading = count + left - overflow->period;
  scratch->overflow_reading = reading > 0 ? reading : 0;
}

// Records the instruction that a precise event blames, and returns where the interrupt came. With
// PEBS and IBS, the pc and the privilege level are those of that instruction, but the other
// registers are the interrupt's. Only the kernel's call chain tells whether they are user or kernel
// registers.
PA_INLINE enum sample_source take_precise_leaf(struct scratch* scratch, bool is_in_user_mode) {
  struct pa_sample* sample = &scratch->sample;
  const __u64 address = scratch->raw_registers[WORD_PC];
  const bool interrupted_kernel = sample->stack.frame_count != 0;
  if (is_in_user_mode) {
    sample->precise_address = address;
  } else if (!interrupted_kernel || sample->frames[0] != address) {
    sample->precise_frame = address | PA_FRAME_KERNEL;
  }
  return interrupted_kernel ? FROM_KERNEL_NMI : FROM_USER_HOOK;
}

PA_INLINE void sample_overflow(struct overflow* overflow, struct scratch* scratch, __u32 flags,
                               bool is_in_user_mode) {
  begin_sample(scratch, bpf_ktime_get_ns());
  copy_overflow_registers(overflow, scratch);
  enum sample_source source = is_in_user_mode             ? FROM_USER_OVERFLOW
                              : flags & PA_EVSEL_HARDWARE ? FROM_KERNEL_NMI
                                                          : FROM_KERNEL;
  if (!is_in_user_mode || (flags & PA_EVSEL_PRECISE)) read_kernel_stack(overflow, scratch);
  if (flags & PA_EVSEL_PRECISE) source = take_precise_leaf(scratch, is_in_user_mode);
  // Drop the kernel frames: a user instruction caused the event, even if the interrupt skidded into
  // the kernel.
  if (is_in_user_mode || (flags & PA_EVSEL_EXCLUDE_KERNEL)) {
    scratch->stack_hash = settings.hash_seed;
    scratch->sample.stack = (struct pa_stack_header){};
  }
  if (flags & PA_EVSEL_DATA)
    take_data_address(overflow, &scratch->sample,
                      scratch->raw_registers[word_of_register(PA_REG_SP)]);
  read_frame_pointers(overflow, scratch);
  finish_sample(scratch, source);
}

// The kernel throttles an event after so many overflows with no scheduler tick between them. An
// idle CPU has no ticks, so even a slow event gets there. It then stays stopped, from Linux 6.16 on
// with its whole group, and the next task to wake there would not be counted.
PA_INLINE void watch_for_throttle(struct overflow* overflow, struct scratch* scratch,
                                  __u32 evsel_id) {
  struct perf_event* event = BPF_CORE_READ((struct bpf_perf_event_data_kern*)overflow, event);
  const __u64 interrupts = BPF_CORE_READ(event, hw.interrupts);
  struct pa_counter* counter = counter_here(evsel_id);
  // A clock's ordinary tick, which is the usual overflow, has no use for the time.
  if (!counter || (interrupts != PA_THROTTLED && counter->flood_interval_ns == 0)) return;
  // No task has this id, so the ticks that a clock is about to miss go to no stack.
  if (interrupts == PA_THROTTLED) counter->previous_task = -1ULL;
  if (pa_needs_a_look(counter, &scratch->crowded_overflows, &state.asked_for_look_ns, interrupts,
                      bpf_ktime_get_ns()))
    ask_for_periods();
}

SEC("perf_event")
int on_overflow(struct overflow* overflow) {
  const __u32 evsel_id = bpf_get_attach_cookie(overflow);
  const struct pa_evsel* evsel = array_entry(&evsels, evsel_id);
  struct scratch* scratch = evsel ? take_scratch(SCRATCH_OF_OVERFLOWS) : NULL;
  if (!scratch) return 0;
  const bool is_in_user_mode = is_user_mode(overflow->registers[WORD_MODE]);
  scratch->overflow_period = overflow->period;
  if (has_flag(evsel, PA_EVSEL_HARDWARE)) read_overflowed_counter(overflow, scratch);
  if (evsel->flags & PA_EVSEL_SOFTWARE) scratch->overflow_reading = reading_of(evsel_id);
  if (collect_deltas(scratch, evsel_id, is_in_user_mode))
    sample_overflow(overflow, scratch, evsel->flags & ~settings.unused_flags, is_in_user_mode);
  if (evsel->flags & (PA_EVSEL_CLOCK | PA_EVSEL_HARDWARE))
    watch_for_throttle(overflow, scratch, evsel_id);
  release_scratch(scratch);
  return 0;  // The kernel writes no sample record.
}
