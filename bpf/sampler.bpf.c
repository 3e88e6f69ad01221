// Runs at each overflow of a sampling event: reads the counters that the event is responsible for,
// and adds what they gained to the current stack.
#include "bpf/common.h"
#include "bpf/counters.h"
#include "bpf/handover.h"
#include "bpf/tables.h"
#include "bpf/target.h"
#include "bpf/unwinder.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Returns whether there is now a sample that needs a stack.
VERIFIED_ALONE int collect_deltas(__u32 evsel_id, int in_user_mode) {
  const struct pa_evsel* evsel = array_entry(&evsels, evsel_id);
  struct scratch* scratch = this_scratch();
  if (!evsel || !scratch) return false;
  const int task_class = classify_current_task();
  int owed = false;
  for (__u32 i = 0; i < PA_MAX_MEMBERS && i < evsel->member_count; i++) {
    owed |= read_counter(evsel->members[i], task_class, in_user_mode);
  }
  if (!owed || !is_stack_due(evsel_id)) return false;
  scratch->sample.delta_count = 0;
  for (__u32 i = 0; i < PA_MAX_MEMBERS && i < evsel->member_count; i++) {
    claim_pending(evsel->members[i]);
  }
  return true;
}

PA_INLINE void take_sample(struct overflow* overflow, struct scratch* scratch, struct pa_cpu* cpu) {
  struct pa_sample* sample = &scratch->sample;
  sample->time_ns = bpf_ktime_get_ns();
  sample->cpu = bpf_get_smp_processor_id();
  describe_current_task(&sample->task);
  const enum walk_outcome outcome = walk_stack(overflow, scratch);
  if (outcome == WALK_MISSED && hand_over_sample()) return;
  sample->stack.complete =
      outcome == WALK_COMPLETE && !sample->kernel_stack_cut && !sample->python.cut;
  add_sample(sample, cpu);
}

SEC("perf_event")
int on_overflow(struct overflow* overflow) {
  struct scratch* scratch = this_scratch();
  struct pa_cpu* cpu = this_cpu();
  if (!scratch || !cpu) return 0;
  // An exchange is a full barrier: the agent either sees us here, or we see its change of buffer.
  __sync_lock_test_and_set(&cpu->sequence, cpu->sequence + 1);
  const int in_user_mode = is_user_mode(overflow->registers[WORD_MODE]);
  if (collect_deltas(bpf_get_attach_cookie(overflow), in_user_mode)) {
    take_sample(overflow, scratch, cpu);
  }
  __sync_lock_test_and_set(&cpu->sequence, cpu->sequence + 1);
  return 0;  // The kernel writes no sample record.
}
