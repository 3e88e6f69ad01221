// Runs at each overflow of a sampling event: reads the counters that the event is responsible for,
// and adds what they gained to the current stack. On x86-64 a hardware overflow is an NMI.
#pragma once

#include "bpf/sample.h"

// Finds the count at which the period ended, which leaves the skid to the next one. The driver has
// just read the counter and reloaded it. Reading it again would cost a virtual machine an exit, and
// would have Intel's driver drain the PEBS buffer from inside that very drain. From Linux 6.13 on,
// that driver updates a precise event only after this program, so the result is then one period
// behind.
PA_INLINE void read_overflowed_counter(struct overflow* overflow, struct scratch* scratch) {
  struct perf_event* event = BPF_CORE_READ((struct bpf_perf_event_data_kern*)overflow, event);
  __s64 count = 0;
  __s64 left = 0;
  bpf_core_read(&count, sizeof(count), &event->count);
  bpf_core_read(&left, sizeof(left), &event->hw.period_left);
  const __s64 reading = count + left - overflow->period;
  scratch->overflow_reading = reading > 0 ? reading : 0;
  scratch->overflow_period = overflow->period;
}

// With PEBS and IBS the registers are the interrupt's, but the pc and the mode are those of an
// earlier instruction. Only the call chain tells where the interrupt came, and so whose they are.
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
  // A user instruction caused it, though the interrupt may have skidded into the kernel.
  if (is_in_user_mode || (flags & PA_EVSEL_EXCLUDE_KERNEL)) {
    scratch->stack_hash = settings.hash_seed;
    scratch->sample.stack = (struct pa_stack_header){};
  }
  read_frame_pointers(overflow, scratch);
  finish_sample(scratch, source);
}

SEC("perf_event")
int on_overflow(struct overflow* overflow) {
  const __u32 evsel_id = bpf_get_attach_cookie(overflow);
  const struct pa_evsel* evsel = array_entry(&evsels, evsel_id);
  struct scratch* scratch = evsel ? take_scratch(SCRATCH_OF_OVERFLOWS) : NULL;
  if (!scratch) return 0;
  const bool is_in_user_mode = is_user_mode(overflow->registers[WORD_MODE]);
  if (evsel->flags & PA_EVSEL_HARDWARE) read_overflowed_counter(overflow, scratch);
  if (collect_deltas(scratch, evsel_id, is_in_user_mode))
    sample_overflow(overflow, scratch, evsel->flags, is_in_user_mode);
  release_scratch(scratch);
  return 0;  // The kernel writes no sample record.
}
