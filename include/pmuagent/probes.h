// What BPF and the agent share to keep uprobes in the target's processes, and harmless there.
#pragma once

#include "pmuagent/types.h"

#define PA_MAX_PROBED_FILES 256
#define PA_MAX_CODE_MOVERS 1024
#define PA_MAX_PROBE_MARKS 65536

// A thread of the target, or a process that is not of the target though its parent is.
struct pa_listed_task {
  __u64 image;  // It changes at each exec.
  __u32 pid;
  __u32 tid;
  __u32 is_target;
  __u32 has_target_parent;
};

// From `start` up to `end`: the offsets of a file's probes, or addresses in a process.
struct pa_span {
  __u64 start;
  __u64 end;
};

// A thread that waits for the agent to take the breakpoints out of a copy of its code.
struct pa_code_mover {
  struct pa_span copy;      // Where that is now, as far as BPF knows.
  struct pa_span replaced;  // Where it is about to be put. It is empty if the copy is running.
  __u32 pid;
  __u32 is_stopped;  // It has waited too long, so it has been sent SIGSTOP instead.
};
