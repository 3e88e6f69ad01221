// The user registers of the interrupted thread.
#pragma once

#include "bpf/common.h"

// Positions in the words of struct pt_regs, whose layout is ABI.
#ifdef PA_X86_64
#define REGISTER_WORDS 21
#define WORD_PC 16
#define WORD_MODE 17
#else
#define REGISTER_WORDS 34
#define WORD_PC 32
#define WORD_MODE 33
#endif

// The start of struct bpf_perf_event_data.
struct overflow {
  __u64 registers[REGISTER_WORDS];
};

#ifdef PA_X86_64
PA_INLINE int word_of_register(int number) {
  const int words[PA_GENERAL_REGISTERS] = {10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0};
  return words[number];
}
PA_INLINE bool is_user_mode(__u64 code_segment) { return (code_segment & 3) != 0; }
PA_INLINE bool is_32_bit(__u64 code_segment) { return (code_segment & 0xffff) == 0x23; }
PA_INLINE __u64 thread_pointer(void) { return current_task()->thread.fsbase; }
#else
PA_INLINE int word_of_register(int number) { return number; }
PA_INLINE bool is_user_mode(__u64 pstate) { return (pstate & 0xf) == 0; }
PA_INLINE bool is_32_bit(__u64 pstate) { return (pstate & 0x10) != 0; }
PA_INLINE __u64 thread_pointer(void) { return current_task()->thread.uw.tp_value; }
#endif

// In user mode the event's own registers come first: a precise event has those of the instruction
// that caused it.
PA_INLINE void load_user_registers(const struct overflow* overflow, struct scratch* scratch) {
  __u64* words = scratch->raw_registers;
  if (is_user_mode(overflow->registers[WORD_MODE])) {
#pragma unroll
    for (int i = 0; i < REGISTER_WORDS; i++) {
      words[i] = ((const volatile __u64*)overflow->registers)[i];
    }
  } else {
    bpf_probe_read_kernel(words, REGISTER_WORDS * 8, (void*)bpf_task_pt_regs(current_task()));
  }
  struct pa_registers* registers = &scratch->sample.registers;
#pragma unroll
  for (int number = 0; number < PA_GENERAL_REGISTERS; number++) {
    registers->values[number] = words[word_of_register(number)];
  }
  registers->pc = words[WORD_PC];
  registers->address_mask = settings.address_mask;
  registers->known = PA_ALL_REGISTERS;
  registers->spilled = 0;
  registers->interrupted = 1;
  registers->sp_is_a_guess = 0;
  scratch->sample.leaf_only = is_32_bit(words[WORD_MODE]);
}
