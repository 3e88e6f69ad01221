// Every program, in one object, because they share their maps. Those whose section begins with `?`
// are only loaded when a run needs them.
#include "bpf/calls.h"
#include "bpf/hits.h"
#include "bpf/kernel_names.h"
#include "bpf/sample.h"
#include "bpf/switches.h"
#include "bpf/waits.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Runs at each overflow of a sampling event: reads the counters that the event is responsible for,
// and adds what they gained to the current stack.
SEC("perf_event")
int on_overflow(struct overflow* overflow) {
  struct scratch* scratch = take_scratch(WORKER_OF_OVERFLOWS);
  if (!scratch) return 0;
  const int in_user_mode = is_user_mode(overflow->registers[WORD_MODE]);
  if (collect_deltas(scratch, bpf_get_attach_cookie(overflow), in_user_mode)) {
    // In user mode the event's own registers come first: a precise event has those of the
    // instruction that caused it.
    if (in_user_mode) copy_overflow_registers(overflow, scratch);
    take_sample(overflow, scratch, in_user_mode ? FROM_USER_OVERFLOW : FROM_KERNEL);
  }
  release_scratch(scratch);
  return 0;  // The kernel writes no sample record.
}
