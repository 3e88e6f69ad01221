// Finds the unwind rule for an address in its chunk. BPF and the agent both run this code, so they
// agree.
#pragma once

#include "pmuagent/unwind_rules.h"

// Returns the word at an index of the arena. BPF and the agent each define it.
struct pa_arena;
PA_INLINE __u64 pa_arena_word(const struct pa_arena* arena, __u32 index);

PA_INLINE __u32 pa_chunk_row(const struct pa_arena* arena, __u32 first_word, __u32 row) {
  return (__u32)(pa_arena_word(arena, first_word + row / 2) >> (row % 2 * 32));
}

// The index in the arena of the rule for a frame.
PA_INLINE __u32 pa_find_rule(const struct pa_arena* arena, struct pa_chunk chunk, __u64 frame) {
  const __u64 wanted = (frame % PA_CHUNK_BYTES) << 16 | 0xffff;
  __u32 low = 0;
  __u32 count = chunk.row_count;
  for (int step = 0; step < PA_CHUNK_BITS && count > 1; step++) {
    const __u32 half = count / 2;
    // Arithmetic in place of a branch leaves the verifier one path to check, not 65,536.
    __u64 beyond = wanted - pa_chunk_row(arena, chunk.first_word, low + half);
    PA_OPAQUE(beyond);
    low += half & (__u32)((beyond >> 63) - 1);
    count -= half;
  }
  const __u32 rule = pa_chunk_row(arena, chunk.first_word, low) & 0xffff;
  return chunk.first_word + (chunk.row_count + 1) / 2 + rule * PA_RULE_WORDS;
}
