// How a runtime's BPF half asks the agent to read the names of some code from the target. The
// frames of such code hold its id above a position in it.
#pragma once

#include "pmuagent/frames.h"

#define PA_POSITION_BITS 22
#define PA_POSITION_MASK ((1ULL << PA_POSITION_BITS) - 1)
#define PA_CODE_ID_MASK (PA_FRAME_VALUE_MASK & ~PA_POSITION_MASK)

// Only the runtime knows what these mean. Together they tell the code from all else that has been
// at its address, so the agent can check that it reads the same.
struct pa_code {
  __u64 type;
  __u64 address;
  __u64 identity[3];
};

struct pa_code_notice {
  __u64 kind;
  __u64 id;
  __u64 image;
  __u64 pid;
  struct pa_code code;
  struct pa_runtime_layout layout;
};
