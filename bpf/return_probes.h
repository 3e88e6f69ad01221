// Sees through what uprobes do to a thread's registers and stack.
#pragma once

#include "bpf/common.h"

// The page in which the kernel runs probed instructions. It begins with the trampoline.
PA_INLINE __u64 trampoline_of(struct task_struct* task) {
  return BPF_CORE_READ(task, mm, uprobes_state.xol_area, vaddr);
}

VERIFIED_ALONE int read_return_probes(struct scratch* scratch, __u64 address_of_task) {
  if (!scratch) return 0;
  struct task_struct* task = (void*)address_of_task;
  struct pa_return_probes* probes = &scratch->sample.return_probes;
  struct return_instance* instance = BPF_CORE_READ(task, utask, return_instances);
  probes->trampoline = trampoline_of(task);
  for (__u32 i = 0; i < PA_MAX_RETURN_PROBES && instance; i++) {
    probes->returns[i].caller_sp = BPF_CORE_READ(instance, stack) + PA_BYTES_PUSHED_BY_CALL;
    probes->returns[i].address = BPF_CORE_READ(instance, orig_ret_vaddr);
    probes->count = i + 1;
    instance = BPF_CORE_READ(instance, next);
  }
  return 0;
}

VERIFIED_ALONE int undo_probe_of_return(struct scratch* scratch) {
  if (scratch) pa_undo_return_probe(&scratch->sample.registers, &scratch->sample.return_probes);
  return 0;
}

#ifdef PA_X86_64
// From Linux 6.11 on, the trampoline pushes three registers, makes a system call that ends at this
// offset, pops two, and returns through the third.
#define TRAMPOLINE_AFTER_CALL 13
#define TRAMPOLINE_BYTES 17
#define TRAMPOLINE_PUSHES 24
#else
#define TRAMPOLINE_AFTER_CALL 4
#define TRAMPOLINE_BYTES 4
#define TRAMPOLINE_PUSHES 0
#endif

// The function has returned, so the leaf is its caller.
PA_INLINE void leave_trampoline(struct pa_sample* sample, __u64 offset) {
  struct pa_registers* registers = &sample->registers;
  const struct pa_probed_return* innermost = &sample->return_probes.returns[0];
  __u64* sp = &registers->values[PA_REG_SP];
  if (offset <= TRAMPOLINE_AFTER_CALL && sample->return_probes.count &&
      innermost->caller_sp - *sp <= TRAMPOLINE_PUSHES) {
    *sp = innermost->caller_sp;
    registers->pc = innermost->address & registers->address_mask;
    registers->interrupted = 0;
  } else if (offset >= TRAMPOLINE_AFTER_CALL) {
    *sp += offset == TRAMPOLINE_AFTER_CALL ? 24 : (TRAMPOLINE_BYTES - offset) * 8;
    registers->pc = user_word(*sp - 8);
    registers->interrupted = 0;
  }
}

VERIFIED_ALONE int undo_probe_of_leaf(struct scratch* scratch, int in_kernel) {
  if (!scratch) return 0;
  struct pa_sample* sample = &scratch->sample;
  struct uprobe_task* probed = current_task()->utask;
  __u64* pc = &sample->registers.pc;
  if (*pc - sample->return_probes.trampoline < TRAMPOLINE_BYTES) {
    leave_trampoline(sample, *pc - sample->return_probes.trampoline);
  } else if (probed->active_uprobe && *pc - probed->xol_vaddr <= 16) {
    *pc += probed->vaddr - probed->xol_vaddr;
  }
#ifdef PA_X86_64
  // A breakpoint leaves the pc behind its byte, though the instruction there has not run.
  else if (in_kernel && (__u8)user_word(*pc - 1) == 0xcc) {
    --*pc;
  }
#endif
  return 0;
}
