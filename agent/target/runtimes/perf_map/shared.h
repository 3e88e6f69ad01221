// The message that BPF sends when it first finds a process running code in anonymous memory. It is
// C that compiles both into the agent and, through bpf/runtimes/perf_map.h, for BPF.
#pragma once

#include "pmuagent/samples.h"

struct pa_jit_notice {
  __u64 kind;
  struct pa_task task;
};
