// Steps over code that an interpreter has generated for the frames that it keeps itself. BPF runs
// this on live memory, and the agent on a copy.
#pragma once

#include "pmuagent/generated_code.h"
#include "pmuagent/interpreted_stack.h"
#include "pmuagent/unwind_step.h"

#define PA_MAX_PUSHED_WORDS 24

// The eight bytes of code at an address, or 0. BPF and the agent each define it.
PA_INLINE __u64 pa_read_code(const struct pa_memory* memory, __u64 address);

// For code in shared memory. Returns whether the registers are now those of the loop, in whose
// frame it runs.
PA_INLINE bool pa_move_to_stand_in(const struct pa_interpreted_stack* stack,
                                   struct pa_registers* registers) {
  if (stack->run_count == 0 || stack->base == 0 || stack->code.stand_in_for_generated == 0)
    return false;
  registers->pc = stack->base + stack->code.stand_in_for_generated + 1;
  registers->interrupted = 0;
  return true;
}

// For code that only pushes, and so leaves no old return address in its frame. Returns whether it
// has found the rule.
PA_INLINE bool pa_find_rule_above_pushes(const struct pa_interpreted_stack* stack,
                                         const struct pa_registers* registers,
                                         const struct pa_memory* memory, __u32 words,
                                         struct pa_rule* rule) {
  const __u64 slot = registers->values[PA_REG_SP] + words * 8ULL;
  __u64 word = 0;
  if (!pa_read_word(memory, slot, &word) ||
      !pa_is_in_code(&stack->code.callers_of_generated, word - stack->base) ||
      !pa_ends_with_call(pa_read_code(memory, word - 8)))
    return false;
  __u64 fp = 0;
  pa_read_register(registers, memory, PA_REG_FP, &fp);
  pa_set_rule_by_height(rule, (__s32)words * 8, fp == slot - 8);
  return true;
}
