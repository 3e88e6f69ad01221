// What BPF and the agent share to keep uprobes in the target's processes, and harmless there.
#pragma once

#include "pmuagent/types.h"

#define PA_MAX_PROBED_FILES 256
#define PA_MAX_HOLDS 1024
#define PA_MAX_PROBE_MARKS 65536

// How far past a breakpoint the kernel finds a thread that has hit it.
#ifdef PA_X86_64
#define PA_PC_AFTER_BREAKPOINT 1
#else
#define PA_PC_AFTER_BREAKPOINT 0
#endif

// A thread of the target, or a process that is not of the target though its parent is.
struct pa_listed_task {
  __u64 image;  // It changes at each exec.
  __u32 pid;
  __u32 tid;
  __u32 is_target;
  __u16 has_probes;
  __u16 is_starting;  // It is halfway through a fork or an exec.
};

// From `start` up to `end`: the offsets of a file's probes, or addresses in a process.
struct pa_span {
  __u64 start;
  __u64 end;
};

enum pa_hold_reason {
  PA_LOSES_PROBES,   // Another task is about to take those of the thread `tid` with it.
  PA_NEEDS_PROBES,   // It is in an exec, or is a new child that will start at `pc`.
  PA_AWAITS_PROBES,  // They take too long for it to spin, so it has to sleep at `pc` or at its
                     // exec.
  PA_RUNS_COPY,      // It has hit a breakpoint at `pc`.
  PA_MAY_RUN_COPY,   // It makes `copy` executable.
  PA_MOVES_CODE,     // It puts `copy`, or a copy that BPF does not know, in place of `probed`.
  PA_REWRITES_CODE,  // It makes `probed` writable.
};

// Why a thread waits for the agent.
struct pa_hold {
  union {
    struct pa_span copy;
    __u64 pc;
  };
  union {
    struct pa_span probed;
    __u64 time_ns;  // Of a hold for probes.
  };
  __u32 reason;
  __u32 pid;
  __u32 tid;
  __u16 server;      // Which of the agent's two threads is to serve it.
  __u16 is_stopped;  // It has waited too long, so it has been sent SIGSTOP instead.
};
