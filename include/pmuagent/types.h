// The headers of this folder are C that compiles both for BPF and, as C++, into the agent.
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#define PA_INLINE static inline __attribute__((always_inline, unused))

#ifdef __bpf__
// Hides a value from the optimiser, so that a bounds check survives for the verifier to see.
#define PA_OPAQUE(variable) asm volatile("" : "+r"(variable))
#else
#define PA_OPAQUE(variable) (void)(variable)
#endif

// Both are the architecture that is being profiled, also when the compiler's target is BPF.
#if defined(__x86_64__) || defined(__TARGET_ARCH_x86)
#define PA_X86_64 1
#elif defined(__aarch64__) || defined(__TARGET_ARCH_arm64)
#define PA_ARM64 1
#else
#error "pmuagent runs on x86-64 and arm64"
#endif

PA_INLINE __u64 pa_mix(__u64 hash, __u64 word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
  return hash ^ (hash >> 29);
}
