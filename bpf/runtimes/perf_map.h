// Generated code of which we know nothing but its address. It is mostly walked by frame pointer,
// and the agent names it from the process's perf map or jitdump file.
#pragma once

#include "agent/target/runtimes/perf_map/shared.h"
#include "bpf/runtimes/interface.h"
#include "pmuagent/generated_code.h"

// The agent must find the process's perf map while the process still runs.
PA_INLINE void announce_jit(const struct pa_task* task) {
  __u64* announced = announcement_slot(task->image);
  if (!announced || *announced == task->image) return;
  struct pa_jit_notice* notice = bpf_ringbuf_reserve(&messages, sizeof(*notice), 0);
  if (!notice) return;
  notice->kind = PA_KIND_perf_map;
  notice->task = *task;
  bpf_ringbuf_submit(notice, 0);
  *announced = task->image;
}

PA_INLINE __u64 perf_map_step(struct scratch* scratch, __u64 address) {
  announce_jit(&scratch->sample.task);
  scratch->rule.kind = PA_RULE_NONE;
  // Reading the code of every frame would slow the walk of a JIT's deep stacks.
  const struct pa_sample* sample = &scratch->sample;
  if (sample->registers.interrupted || sample->interpreted.run_count)
    pa_rule_from_code(user_word(sample->registers.pc), &scratch->rule);
  return pa_frame(PA_KIND_perf_map, address);
}
