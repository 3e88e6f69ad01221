// Finds a thread's user registers when an NMI has interrupted it in the kernel. Usually they are
// saved at the top of its kernel stack. But while x86-64's entry code runs, that place still holds
// those of an earlier entry, and the right ones are partly on a stack and partly in the CPU.
#pragma once

#include "bpf/arch.h"

enum user_registers { REGISTERS_SAVED, REGISTERS_REBUILT, REGISTERS_UNKNOWN };

#ifdef PA_X86_64
#define WORD_RCX 11
#define WORD_SP 19
#define USER_CODE_SEGMENT 0x33
#define SYSCALL_INSTRUCTION 0x050f
#define INTERRUPT_FRAME_BYTES 40
#define LOWEST_KERNEL_ADDRESS 0xff00000000000000ULL

// An interrupt from user mode begins on a page of this area, and every return ends on it.
PA_INLINE bool is_in_cpu_entry_area(__u64 address) {
  return address >> 39 == 0xfffffe0000000000ULL >> 39;
}

// `syscall` leaves the user's stack pointer alone, and puts the return address in rcx.
PA_INLINE enum user_registers finish_registers_of_syscall(__u64* words) {
  __u64 top_of_stack = 0;
  // With page table isolation the stack pointer holds a physical address for a moment.
  if ((__u16)user_word(words[WORD_RCX] - 2) != SYSCALL_INSTRUCTION ||
      bpf_probe_read_user(&top_of_stack, 8, (void*)words[WORD_SP]) != 0)
    return REGISTERS_UNKNOWN;
  words[WORD_PC] = words[WORD_RCX];
  words[WORD_MODE] = USER_CODE_SEGMENT;
  return REGISTERS_REBUILT;
}

// The scratch has the interrupted registers, and keeps the user's if they had to be rebuilt.
VERIFIED_ALONE int find_user_registers(struct scratch* scratch) {
  if (!scratch) return REGISTERS_UNKNOWN;
  __u64* words = scratch->raw_registers;
  const __u64 sp = words[WORD_SP];
  if (sp < LOWEST_KERNEL_ADDRESS) return finish_registers_of_syscall(words);
  __u64 frame = address_of((void*)bpf_task_pt_regs(current_task()));
  if (is_in_cpu_entry_area(sp)) {
    const __u64 top = ((sp - 1) | 4095) + 1;
    // On entry the CPU pushes a whole interrupt frame at once. With less than that on the stack,
    // the thread is returning to user mode, and its saved registers are still valid.
    if (top - sp < INTERRUPT_FRAME_BYTES) return REGISTERS_SAVED;
    frame = top - REGISTER_WORDS * 8;
  } else if (sp <= frame || sp > frame + REGISTER_WORDS * 8) {
    return REGISTERS_SAVED;
  }
  // On the way in and out alike, a register is in the frame if the stack pointer is below its
  // place, and in the CPU otherwise.
  __u64* pushed = scratch->tree_node;
  if (bpf_probe_read_kernel(pushed, REGISTER_WORDS * 8, (void*)frame)) return REGISTERS_UNKNOWN;
#pragma unroll
  for (int i = REGISTER_WORDS - 1; i >= 0; i--) {
    if (frame + i * 8 < sp) break;
    words[i] = pushed[i];
  }
  if (frame + WORD_PC * 8 < sp) return finish_registers_of_syscall(words);
  return is_user_mode(words[WORD_MODE]) ? REGISTERS_REBUILT : REGISTERS_UNKNOWN;
}
#else
// arm64 masks even its pseudo-NMIs until the registers are saved.
PA_INLINE int find_user_registers(struct scratch* scratch) { return REGISTERS_SAVED; }
#endif
