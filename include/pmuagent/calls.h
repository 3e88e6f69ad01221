// The histograms of traced calls.
#pragma once

#include "pmuagent/types.h"

#define PA_MAX_CALL_MEMBERS 8
#define PA_CALL_BUCKETS 512
#define PA_MAX_CALL_DEPTH 64

// A probe's cookie says what its instruction is. An entry's also has the function's number.
#define PA_AFTER_CALL 1
#define PA_AFTER_JUMP 2  // The jump to an entry before it was not taken.
#define PA_AT_ENTRY 4
#define PA_AT_JUMP_TO_ENTRY 8
#define PA_AT_RETURN 16
#define PA_AT_TAIL_CALLEE 32  // The entry of an untraced function that a traced one jumps to.
#define PA_FUNCTION_SHIFT 8

// Eight buckets to a doubling, so that a percentile is within a few percent.
PA_INLINE __u32 pa_call_bucket_of(__u64 value) {
  __u32 shift = 0;
  for (__u32 step = 32; step > 0; step /= 2) {
    if (value >> (shift + step) >= 8) shift += step;
  }
  return shift * 8 + (value >> shift);
}

// Index 0 is for the latency, and the others for the members of the group.
struct pa_call_bucket {
  __u64 counts[1 + PA_MAX_CALL_MEMBERS];
  __u64 sums[1 + PA_MAX_CALL_MEMBERS];
  __u64 sums_at_this_latency[PA_MAX_CALL_MEMBERS];
  __u64 without_counts;  // Calls of this latency whose members are not known.
};

// Keyed by the function's number.
struct pa_traced_function {
  __u64 entries;
  __u64 too_deep;
  __u64 without_room;
  struct pa_call_bucket buckets[PA_CALL_BUCKETS];
};
