// Stands in for BPF's helpers and for bpf/common.h when a runtime's BPF half is compiled for the
// agent. The code is memory-safe there too, since the kernel's verifier has accepted it. But BPF
// may divide by zero, so a half must check its divisors itself.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "pmuagent/code_notices.h"
#include "pmuagent/runtimes_in_agent.h"

#define VERIFIED_ALONE static

struct scratch {
  struct pa_rule rule;
  struct pa_runtime_layout runtime_layout;
  __u64 runtime_state[4];
  struct pa_runtime_layout jit;
  __u64 jit_position;
  __u64 jit_search_steps;
  struct pa_code code;
  struct pa_text_place names[PA_NAME_PARTS];
  struct pa_sample sample;
};

static const struct { __u64 hash_seed; } settings = {1};
static const char messages;

// The call of in_agent.c that this thread is in.
static _Thread_local struct {
  const struct pa_thread_access* access;
  __u64 thread_pointer;
  __u64 reserved_bytes;
  __u64 announced[64];
  __u64 code_hint;
} reading;

PA_INLINE long bpf_probe_read_user(void* bytes, __u32 count, const void* address) {
  if (reading.access->read(reading.access->context, (__u64)address, bytes, count)) return 0;
  memset(bytes, 0, count);
  return -1;
}

PA_INLINE __u64 user_word(__u64 address) {
  __u64 word = 0;
  bpf_probe_read_user(&word, sizeof(word), (void*)address);
  return word;
}

PA_INLINE void* bpf_ringbuf_reserve(const void* ring, __u64 bytes, __u64 flags) {
  reading.reserved_bytes = bytes;
  return calloc(1, bytes);
}

PA_INLINE void bpf_ringbuf_discard(void* message, __u64 flags) { free(message); }

PA_INLINE void bpf_ringbuf_submit(void* message, __u64 flags) {
  reading.access->send(reading.access->context, message, reading.reserved_bytes);
  free(message);
}

PA_INLINE void loop(__u32 times, long (*step)(__u32, struct scratch**), struct scratch* scratch) {
  for (__u32 index = 0; index < times && !step(index, &scratch); index++) continue;
}

PA_INLINE __u64 thread_pointer(void) { return reading.thread_pointer; }

PA_INLINE __u64* announcement_slot(__u64 id) { return &reading.announced[pa_mix(0, id) >> 58]; }

PA_INLINE __u64* code_hint_slot(__u64 address) { return &reading.code_hint; }
