// What BPF and the agent share for --allocations: the cookie of a probe in an allocator, and the
// blocks that have not been freed.
#pragma once

#include "pmuagent/types.h"

// One instruction may be several of these. The numbers are those of the function's arguments.
enum pa_allocator_place {
  PA_ALLOCATES_0 = 1,  // At the entry of a function that allocates so many bytes.
  PA_ALLOCATES_1 = 2,
  PA_ALLOCATES_2 = 4,  // With two of them, their product.
  PA_ALLOCATES = 7,
  PA_STORES_AT_0 = 8,  // It puts the block's address there, and returns 0 if it has.
  PA_FREES_0 = 16,
  PA_ALLOCATOR_RETURNS = 32,
  PA_RETURNS_0 = 64,  // It does so by a jump to memset, which returns its first argument.
};

#define PA_MAX_LIVE_BLOCKS (1U << 19)

struct pa_block_key {
  __u64 process;
  __u64 address;
};

struct pa_live_block {
  __u64 sample;  // A pa_sample_id.
  __u64 bytes;   // What it stands for, which is more than its size if it was chosen among many.
  __u64 size;
  __u64 time_ns;
};
