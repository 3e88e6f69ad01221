// BPF's accounting, pacing and unwinder, compiled for user space with a made-up kernel around them.
#pragma once

#include "pmuagent/counters.h"
#include "pmuagent/settings.h"

#ifdef __cplusplus
extern "C" {
#endif

#define FAKE_EVSELS 4
#define FAKE_STACK_START 0x7ff000000000ULL
#define FAKE_STACK_WORDS 2048
#define FAKE_CODE_START 0x400000ULL
#define FAKE_FILE_ID 7
#define FAKE_FUNCTION_BYTES 16

// It has one CPU.
struct fake_kernel {
  struct pa_settings agents_settings;
  struct pa_evsel evsels[FAKE_EVSELS];
  struct pa_counter counters[FAKE_EVSELS];
  __u64 listed_processes;  // A bit for each pid.
  __u64 readings[FAKE_EVSELS];
  __u64 pid;  // Of the task that runs; 0 for the idle task.
  __u64 now_ns;
  __u64 random;
  __u64 alarms;
  __u64 unread_bytes;  // In the ring to the agent.
  __u64 stack[FAKE_STACK_WORDS];
};

// Makes everything new, and returns the one kernel.
struct fake_kernel* boot_fake_kernel(void);

// Does what an overflow of that evsel does. Returns whether it has taken a stack.
bool fake_overflow(__u32 evsel, __u64 period, bool in_user_mode);

// Loads a file of up to 64 functions, which have these rules.
void load_fake_rules(const struct pa_rule* rules, __u32 count);

// Walks from the sample's registers. Returns how often that took the general step.
__u32 fake_walk(struct pa_sample* sample);

#ifdef __cplusplus
}
#endif
