// The user registers of the interrupted thread.
#pragma once

#include "bpf/common.h"
#include "bpf/return_probes.h"

// Positions in the words of struct pt_regs, whose layout is ABI.
#ifdef PA_X86_64
#define REGISTER_WORDS 21
#define WORD_SYSCALL 15
#define WORD_PC 16
#define WORD_MODE 17
#define WORD_OF_FOURTH_SYSCALL_ARGUMENT 7
#define WORD_OF_FIFTH_SYSCALL_ARGUMENT 9
#define SYSCALL_MMAP 9
#define SYSCALL_MPROTECT 10
#define SYSCALL_MUNMAP 11
#define SYSCALL_MREMAP 25
#define BREAKPOINT 0xcc
#define BREAKPOINT_BYTES 1
#else
#define REGISTER_WORDS 34
#define WORD_PC 32
#define WORD_MODE 33
#define WORD_SYSCALL 35
#define WORD_OF_FOURTH_SYSCALL_ARGUMENT 3
#define WORD_OF_FIFTH_SYSCALL_ARGUMENT 4
#define SYSCALL_MMAP 222
#define SYSCALL_MPROTECT 226
#define SYSCALL_MUNMAP 215
#define SYSCALL_MREMAP 216
#define BREAKPOINT 0xd42000a0
#define BREAKPOINT_BYTES 4
#endif

// The start of struct bpf_perf_event_data, and of a probe's context.
struct overflow {
  __u64 registers[REGISTER_WORDS];
  __u64 period;  // Only at an overflow.
};

#ifdef PA_X86_64
#define WORD_OF_PC 16
PA_INLINE int word_of_register(int number) {
  const int words[PA_GENERAL_REGISTERS] = {10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0};
  return words[number];
}
PA_INLINE bool is_user_mode(__u64 code_segment) { return (code_segment & 3) != 0; }
PA_INLINE bool is_32_bit(__u64 code_segment) { return (code_segment & 0xffff) == 0x23; }
PA_INLINE __u64 thread_pointer_of(struct task_struct* task) { return task->thread.fsbase; }
PA_INLINE __u64 return_address_at_entry(const struct overflow* probe) {
  return user_word(probe->registers[word_of_register(PA_REG_SP)]);
}
#define WORD_OF_RESULT 10
#define WORD_OF_ARGUMENT(index) (14 - (index))  // rdi, rsi and rdx
#else
#define WORD_OF_PC 32
PA_INLINE int word_of_register(int number) { return number; }
PA_INLINE bool is_user_mode(__u64 pstate) { return (pstate & 0xf) == 0; }
PA_INLINE bool is_32_bit(__u64 pstate) { return (pstate & 0x10) != 0; }
PA_INLINE __u64 thread_pointer_of(struct task_struct* task) { return task->thread.uw.tp_value; }
PA_INLINE __u64 return_address_at_entry(const struct overflow* probe) {
  return probe->registers[30];
}
#define WORD_OF_RESULT 0
#define WORD_OF_ARGUMENT(index) (index)
#endif

// The verifier wants each register read at a constant offset from the context.
PA_INLINE __u64 register_at(const struct overflow* probe, int word) {
  return ((const volatile __u64*)probe->registers)[word];
}

PA_INLINE __u64 thread_pointer(void) { return thread_pointer_of(current_task()); }

// Kernel threads have no user stack; nor has a process that is exiting or halfway through exec,
// whose saved registers belong to a program that is gone.
PA_INLINE bool has_user_stack(struct task_struct* task) {
  return !(task->flags & (PF_KTHREAD | PF_IO_WORKER)) && task->mm && task->mm->end_code != 0;
}

PA_INLINE void copy_overflow_registers(const struct overflow* overflow, struct scratch* scratch) {
#pragma unroll
  for (int i = 0; i < REGISTER_WORDS; i++) {
    scratch->raw_registers[i] = ((const volatile __u64*)overflow->registers)[i];
  }
}

PA_INLINE void copy_saved_registers(struct task_struct* task, struct scratch* scratch) {
  bpf_probe_read_kernel(scratch->raw_registers, REGISTER_WORDS * 8, (void*)bpf_task_pt_regs(task));
}

// Sets the sample's registers from scratch->raw_registers, which one of the two functions above has
// filled.
PA_INLINE void load_user_registers(struct task_struct* task, struct scratch* scratch) {
  const __u64* words = scratch->raw_registers;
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
  registers->initial_sp = task->mm->start_stack;
  scratch->sample.leaf_only = is_32_bit(words[WORD_MODE]);
  scratch->sample.why_no_copy = scratch->sample.leaf_only ? PA_CUT_32_BIT : 0;
  scratch->sample.return_probes.count = 0;
  if (task->utask) read_return_probes(scratch, address_of(task));
}
