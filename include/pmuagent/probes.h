// What BPF and the agent share to keep uprobes in the target's processes, and harmless there.
#pragma once

#include "pmuagent/types.h"

#define PA_MAX_PROBED_FILES 256
#define PA_MAX_CODE_MOVERS 1024

// A thread of the target, or a process that is not of the target though its parent is.
struct pa_listed_task {
  __u64 image;  // It changes at each exec.
  __u32 pid;
  __u32 tid;
  __u32 is_target;
  __u32 has_target_parent;
};

// From `start` up to `end`: the offsets of a file's probes, or the addresses that a process has
// replaced.
struct pa_span {
  __u64 start;
  __u64 end;
};

struct pa_code_mover {
  struct pa_span replaced;
  __u64 is_stopped;  // BPF has stopped the process, and the agent has to let it go on.
};
