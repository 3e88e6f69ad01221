// One step from a frame to its caller. BPF runs it on live memory, and the agent on a copy.
#pragma once

#include "pmuagent/cut_reasons.h"
#include "pmuagent/registers.h"
#include "pmuagent/unwind_rules.h"

#define PA_MAX_ASSEMBLY_FRAME_BYTES 65536

enum pa_step {
  PA_STEP_CONTINUE,
  PA_STEP_COMPLETE,  // That was the thread's first frame.
  PA_STEP_CUT,
};

// Reads a word of the thread's memory. BPF and the agent each define it.
struct pa_memory;
PA_INLINE bool pa_read_word(const struct pa_memory* memory, __u64 address, __u64* word);

// Saved registers are only read when a rule needs them.
PA_INLINE bool pa_read_register(const struct pa_registers* registers,
                                const struct pa_memory* memory, __u64 number, __u64* value) {
  PA_OPAQUE(number);
  number &= PA_REGISTERS - 1;
  if (!(registers->known >> number & 1)) return false;
  *value = registers->values[number];
  return !(registers->spilled >> number & 1) || pa_read_word(memory, *value, value);
}

// Gives the value of a register that a frame keeps in another, and else the address of its copy.
PA_INLINE bool pa_evaluate_place(const struct pa_registers* registers,
                                 const struct pa_memory* memory, __s32 place, __u64 cfa,
                                 __u64* result) {
  const __u32 kind = pa_place_kind_of(place);
  const bool in_register = kind == PA_PLACE_REGISTER;
  *result = kind == PA_PLACE_AT_SP ? registers->values[PA_REG_SP] : cfa;
  if ((in_register || kind == PA_PLACE_AT_FP) &&
      !pa_read_register(registers, memory, in_register ? pa_place_operand(place) : PA_REG_FP,
                        result))
    return false;
  if (!in_register) *result += pa_place_operand(place);
  return in_register || kind >= PA_PLACE_AT_CFA;
}

PA_INLINE bool pa_compute_cfa(const struct pa_registers* registers, const struct pa_memory* memory,
                              const struct pa_rule* rule, __u64* cfa) {
  // On arm64 a frame record may lie anywhere in its frame, so a frame pointer does not give the
  // caller's stack pointer. The caller's own record, whose place the rule gives, does instead.
  if (registers->sp_is_a_guess && pa_place_kind_of(rule->saved[0]) == PA_PLACE_AT_CFA) {
    if (!pa_read_register(registers, memory, PA_REG_FP, cfa)) return false;
    *cfa -= pa_place_operand(rule->saved[0]);
    return true;
  }
  __u64 index = 0;
  if (rule->cfa_scale && !pa_read_register(registers, memory, rule->cfa_index, &index))
    return false;
  if (!pa_read_register(registers, memory, rule->cfa_base, cfa)) return false;
  *cfa += rule->cfa_offset + index * rule->cfa_scale;
  // Hand-written assembly may rely on its callee to leave any register alone. If the callee did
  // change it, it hardly points to the frame.
  if (!registers->interrupted && (PA_CALLER_SAVED_REGISTERS >> rule->cfa_base % PA_REGISTERS & 1) &&
      *cfa - registers->values[PA_REG_SP] > PA_MAX_ASSEMBLY_FRAME_BYTES)
    return false;
  if (rule->kind == PA_RULE_INDIRECT && !pa_read_word(memory, *cfa, cfa)) return false;
  *cfa += rule->cfa_addend;
  return true;
}

PA_INLINE enum pa_step pa_enter_caller(struct pa_registers* registers, __u64 pc, __u64 sp) {
  pc &= registers->address_mask;
  if (pc == registers->pc && sp == registers->values[PA_REG_SP]) return PA_STEP_CUT;
  registers->pc = pc;
  registers->values[PA_REG_SP] = sp;
  registers->known |= 1U << PA_REG_SP;
  registers->interrupted = 0;
  return PA_STEP_CONTINUE;
}

PA_INLINE enum pa_step pa_step_by_rule(struct pa_registers* registers,
                                       const struct pa_memory* memory, const struct pa_rule* rule) {
  __u64 cfa = 0;
  __u64 pc = 0;
  if (!pa_compute_cfa(registers, memory, rule, &cfa)) return PA_STEP_CUT;
  if (!pa_evaluate_place(registers, memory, rule->return_address, cfa, &pc) ||
      (pa_place_kind_of(rule->return_address) != PA_PLACE_REGISTER &&
       !pa_read_word(memory, pc, &pc)))
    return PA_STEP_CUT;
  // Some threads do begin with a return address of 0, but a wrong rule finds zeroes just as well.
  // pa_is_start_of_fiber may know better.
  if (pc == 0) {
    registers->pc = 0;
    return PA_STEP_CUT;
  }

  // The frame pointer comes last, because the others' places may be based on it.
  __u32 preserved = PA_CALLER_SAVED_REGISTERS;
#ifdef __bpf__
#pragma unroll
#endif
  for (int index = PA_TRACKED_REGISTERS - 1; index >= 0; index--) {
    const __u32 number = pa_tracked_register(index);
    const __u32 bit = 1U << number;
    const __s32 place = rule->saved[index];
    __u64 value = 0;
    preserved |= bit;
    if (pa_place_kind_of(place) == PA_PLACE_UNCHANGED) continue;
    const bool in_register = pa_place_kind_of(place) == PA_PLACE_REGISTER;
    const bool found = pa_evaluate_place(registers, memory, place, cfa, &value);
    registers->values[number] = value;
    registers->known = found ? registers->known | bit : registers->known & ~bit;
    registers->spilled = in_register ? registers->spilled & ~bit : registers->spilled | bit;
  }
  registers->known &= preserved;
  registers->spilled &= preserved;
  registers->sp_is_a_guess = 0;
  return pa_enter_caller(registers, pc, cfa);
}

// musl's function that calls main has neither CFI nor a frame pointer. But a caller this near the
// stack's start was called by the entry point, which aligns the stack and pushes nothing else.
PA_INLINE enum pa_step pa_step_to_entry_point(struct pa_registers* registers,
                                              const struct pa_memory* memory) {
#ifdef PA_X86_64
  const __u64 entry_sp = registers->initial_sp & ~15ULL;
  __u64 pc = 0;
  if (!registers->interrupted && entry_sp - registers->values[PA_REG_SP] <= 64 &&
      pa_read_word(memory, entry_sp - 8, &pc)) {
    registers->known = registers->spilled = 0;
    return pa_enter_caller(registers, pc, entry_sp);
  }
#else
  (void)registers;
  (void)memory;
#endif
  return PA_STEP_CUT;
}

PA_INLINE enum pa_step pa_step_by_frame_pointer(struct pa_registers* registers,
                                                const struct pa_memory* memory) {
  const __u64 sp = registers->values[PA_REG_SP];
  // Entry points such as ld.so's have no CFI, but there is no room above them for a caller.
  if (registers->initial_sp - sp < 16) return PA_STEP_COMPLETE;
  __u64 fp = 0;
  __u64 pc = 0;
  // Above the stack's start are the program's arguments, at which the register may well point.
  if (!pa_read_register(registers, memory, PA_REG_FP, &fp) || fp < sp || fp % 8 != 0 ||
      (sp < registers->initial_sp && fp >= registers->initial_sp) ||
      !pa_read_word(memory, fp + 8, &pc)) {
    return pa_step_to_entry_point(registers, memory);
  }
  registers->values[PA_REG_FP] = fp;
  registers->known = registers->spilled = 1U << PA_REG_FP;
#ifdef PA_ARM64
  registers->sp_is_a_guess = 1;
#endif
  return pa_enter_caller(registers, pc, fp + 16);
}

// The offsets are those of the registers in the kernel's rt_sigframe.
PA_INLINE enum pa_step pa_step_out_of_signal(struct pa_registers* registers,
                                             const struct pa_memory* memory) {
#ifdef PA_X86_64
  const __u64 saved = registers->values[PA_REG_SP] + 40;
  const __u64 slots = 0x76543210fa89becdULL;  // A digit for each register, rax last.
  const __u64 pc_slot = 16;
#define PA_SIGNAL_SLOT(number) (slots >> (number)*4 & 15)
#else
  __u64 saved = registers->values[PA_REG_SP] + 312;
  const __u64 pc_slot = 32;
#define PA_SIGNAL_SLOT(number) (number)
#endif
  __u64 pc = 0;
  __u64 sp = 0;
  if (registers->sp_is_a_guess || !pa_read_word(memory, saved + pc_slot * 8, &pc) ||
      !pa_read_word(memory, saved + PA_SIGNAL_SLOT(PA_REG_SP + 0ULL) * 8, &sp)) {
    return PA_STEP_CUT;
  }
  for (__u64 number = 0; number < PA_GENERAL_REGISTERS; number++) {
    registers->values[number] = saved + PA_SIGNAL_SLOT(number) * 8;
  }
  registers->values[PA_REG_SP] = sp;
  registers->pc = pc;
  registers->known = PA_ALL_REGISTERS;
  registers->spilled = PA_ALL_REGISTERS & ~(1U << PA_REG_SP);
  registers->interrupted = 1;
  return PA_STEP_CONTINUE;
}

PA_INLINE enum pa_step pa_unwind_step(struct pa_registers* registers,
                                      const struct pa_memory* memory, const struct pa_rule* rule) {
  switch (rule->kind) {
    case PA_RULE_NONE:
      return pa_step_by_frame_pointer(registers, memory);
    case PA_RULE_DIRECT:
    case PA_RULE_INDIRECT:
      return pa_step_by_rule(registers, memory, rule);
    case PA_RULE_SIGNAL:
      return pa_step_out_of_signal(registers, memory);
    case PA_RULE_FIRST_FRAME:
      return PA_STEP_COMPLETE;
    default:
      return PA_STEP_CUT;
  }
}

// Why a step with this rule gave PA_STEP_CUT.
PA_INLINE enum pa_cut_reason pa_why_step_failed(const struct pa_rule* rule) {
  return rule->kind == PA_RULE_NONE          ? PA_CUT_NO_UNWIND_INFO
         : rule->kind == PA_RULE_UNSUPPORTED ? PA_CUT_UNSUPPORTED_RULE
                                             : PA_CUT_UNREADABLE_STACK;
}

// A signal trampoline is returned to at its first byte, though nothing called it.
PA_INLINE __u64 pa_frame_to_record(__u64 frame, const struct pa_registers* registers,
                                   const struct pa_rule* rule) {
  return frame + (rule->kind == PA_RULE_SIGNAL && !registers->interrupted ? 1 : 0);
}
