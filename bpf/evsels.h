// The settings of each event (evsel), which the agent writes, and the state of its counter on each
// CPU.
#pragma once

#include "bpf/common.h"

DEFINE_MAP(evsels, BPF_MAP_TYPE_ARRAY, __u32, struct pa_evsel, 1, 0);
DEFINE_MAP(counters, BPF_MAP_TYPE_ARRAY, __u32, struct pa_counter, 1, BPF_F_MMAPABLE);

PA_INLINE bool has_flag(const struct pa_evsel* evsel, __u32 flag) {
  return !(settings.unused_flags & flag) && (evsel->flags & flag);
}

PA_INLINE __u32 slot_here(__u32 evsel_id) {
  return pa_counter_slot(bpf_get_smp_processor_id(), evsel_id, settings.evsel_count);
}

PA_INLINE struct pa_counter* counter_here(__u32 evsel_id) {
  return array_entry(&counters, slot_here(evsel_id));
}
