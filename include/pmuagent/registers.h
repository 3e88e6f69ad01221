// The registers that unwinding follows from frame to frame. This is C that compiles both for BPF
// and into the agent.
#pragma once

#include "pmuagent/unwind_rules.h"

// A frame's registers, as far as they are known.
struct pa_registers {
  __u64 values[PA_REGISTERS];
  __u64 pc;
  __u64 address_mask;  // Clears a pointer authentication code.
  __u64 initial_sp;    // The stack pointer with which the process began.
  __u32 known;         // A bit for each register.
  __u32 spilled;       // Of the known ones, those whose `values` entry is where they are saved.
  __u32 interrupted;   // `pc` is the next instruction to run, not a return address.
  __u32 sp_is_a_guess;
};

#define PA_ALL_REGISTERS ((__u32)((1ULL << PA_GENERAL_REGISTERS) - 1))

// The address that names the frame and selects its rule.
PA_INLINE __u64 pa_frame_address(const struct pa_registers* registers) {
  return registers->pc - (registers->interrupted ? 0 : 1);
}
