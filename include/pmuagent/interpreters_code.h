// Steps over code that an interpreter has generated for the frames that it keeps itself. BPF runs
// this on live memory, and the agent on a copy.
#pragma once

#include "pmuagent/generated_code.h"
#include "pmuagent/interpreted_stack.h"
#include "pmuagent/unwind_step.h"

#define PA_MAX_PUSHED_WORDS 24
#define PA_LARGEST_PCRE_FRAME 65536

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

PA_INLINE bool pa_holds_return_from_indirect_call(const struct pa_memory* memory, __u64 slot) {
  __u64 word = 0;
  return pa_read_word(memory, slot, &word) &&
         pa_ends_with_indirect_call(pa_read_code(memory, word - 8));
}

// The code that PCRE2 generates keeps the address of its arguments in the frame pointer. They are
// in its caller's frame, a few words above the return address. The second to the fourth are a
// position in the text, the text's start and its end.
PA_INLINE bool pa_find_rule_in_pcre(const struct pa_registers* registers,
                                    const struct pa_memory* memory, __u32 words,
                                    struct pa_rule* rule) {
  __u64 arguments = 0, position = 0, start = 0, end = 0;
  if (!pa_read_register(registers, memory, PA_REG_FP, &arguments)) return false;
  const __u64 slot = arguments - 8 - words * 8ULL;
  if (slot - registers->values[PA_REG_SP] > PA_LARGEST_PCRE_FRAME ||
      !pa_holds_return_from_indirect_call(memory, slot))
    return false;
  // The caller's frame may hold old return addresses. Pushed registers follow the real one.
  if (pa_holds_return_from_indirect_call(memory, slot - 16) ||
      pa_holds_return_from_indirect_call(memory, slot - 32))
    return false;
  pa_read_word(memory, arguments + 8, &position);
  pa_read_word(memory, arguments + 16, &start);
  pa_read_word(memory, arguments + 24, &end);
  if (start == 0 || position - start > end - start || (end - start) >> 32) return false;
  // The frame pointer is the last of the five registers that it pushes.
  pa_set_rule(rule, PA_REG_FP, -(__s32)words * 8, pa_place(PA_PLACE_AT_CFA, -8),
              pa_place(PA_PLACE_AT_CFA, -48));
  return true;
}

// Looks for the return address at that distance. Callers try each below PA_MAX_PUSHED_WORDS.
PA_INLINE bool pa_find_rule_in_generated(const struct pa_interpreted_stack* stack,
                                         const struct pa_registers* registers,
                                         const struct pa_memory* memory, __u32 words,
                                         struct pa_rule* rule) {
  return stack->code.uses_pcre ? pa_find_rule_in_pcre(registers, memory, words, rule)
                               : pa_find_rule_above_pushes(stack, registers, memory, words, rule);
}
