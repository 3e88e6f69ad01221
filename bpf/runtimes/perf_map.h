// Generated code of which we know nothing but its address. It is walked by frame pointer, and the
// agent names it from the process's /tmp/perf-PID.map.
#pragma once

#include "agent/runtimes/perf_map/shared.h"
#include "bpf/runtimes/interface.h"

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
  return pa_frame(PA_KIND_perf_map, address);
}
