// A program may copy its code, and to get huge pages it may put the copy in that code's place. The
// copy has our breakpoints, but the kernel knows them only in the file, so the first hit would kill
// the program. A library that hooks a function copies its first bytes, and overwrites them. This
// holds the thread while the agent takes the breakpoints out.
#pragma once

#include "bpf/arch.h"
#include "bpf/holds.h"
#include "bpf/mappings.h"
#include "bpf/probed_tasks.h"
#include "bpf/target.h"

// A file is known by its size, since overlayfs shows the agent another inode than the one that is
// mapped. A chance match only costs a process one short stop.
DEFINE_MAP(probed_files, BPF_MAP_TYPE_HASH, __u64, struct pa_span, PA_MAX_PROBED_FILES,
           BPF_F_NO_PREALLOC);
// For each probe, the eight bytes that begin with its breakpoint, and those that end with it.
DEFINE_MAP(probe_marks, BPF_MAP_TYPE_HASH, __u64, __u8, 1, BPF_F_NO_PREALLOC);
// By their images, the processes that the agent leaves without probes.
DEFINE_MAP(rewriters, BPF_MAP_TYPE_LRU_HASH, __u64, __u8, 1024, 0);
DEFINE_MAP(unmapped_code, BPF_MAP_TYPE_LRU_HASH, __u32, __u64, 64, 0);  // By process.

#define MAP_FIXED 0x10
#define MREMAP_FIXED 2
#define PROT_WRITE 2
#define PROT_EXEC 4

enum code_change { CODE_IS_REPLACED, CODE_IS_UNMAPPED, CODE_IS_MADE_WRITABLE };

// Whether the mapping at `address` has probes within `range`. To unload a library is to unmap more
// than its code, so an unmapping counts only if it stays within the mapping. Code that is made
// writable counts before its first breakpoint too, which the agent may be about to put over a hook.
VERIFIED_ALONE int meets_probes(struct scratch* scratch, __u64 address, const struct pa_span* range,
                                enum code_change change) {
  if (!scratch || !range) return false;
  struct vm_area_struct* vma = walk_to_vma(scratch, address);
  if (!(BPF_CORE_READ(vma, vm_flags) & VM_EXEC)) return false;
  if (change != CODE_IS_MADE_WRITABLE && !BPF_CORE_READ(vma, anon_vma)) return false;
  if (change == CODE_IS_UNMAPPED && range->end > BPF_CORE_READ(vma, vm_end)) return false;
  const __u64 size = BPF_CORE_READ(vma, vm_file, f_inode, i_size);
  const struct pa_span* probes = bpf_map_lookup_elem(&probed_files, &size);
  const __u64 file_start =
      BPF_CORE_READ(vma, vm_start) - (BPF_CORE_READ(vma, vm_pgoff) << page_shift);
  return probes && file_start + probes->start < range->end &&
         file_start + probes->end > range->start;
}

PA_INLINE struct scratch* take_scratch_for_mappings(void) {
  struct scratch* scratch = take_scratch(SCRATCH_OF_HOOKS);
  if (!scratch) return NULL;
  scratch->mm = (__u64)BPF_CORE_READ(current_task(), mm);
  scratch->mappings_version = 0;
  return scratch;
}

PA_INLINE bool changes_probed_code(const struct pa_span* range, enum code_change change) {
  struct scratch* scratch = take_scratch_for_mappings();
  if (!scratch) return false;
  const bool changes = meets_probes(scratch, range->start, range, change) ||
                       meets_probes(scratch, (range->start + range->end) / 2, range, change);
  release_scratch(scratch);
  return changes;
}

VERIFIED_ALONE int looks_like_our_breakpoint(__u64 address) {
  const __u64 from = user_word(address);
  if (from << (64 - 8 * BREAKPOINT_BYTES) >> (64 - 8 * BREAKPOINT_BYTES) != BREAKPOINT)
    return false;
  const __u64 up_to = user_word(address + BREAKPOINT_BYTES - 8);
  return bpf_map_lookup_elem(&probe_marks, &from) || bpf_map_lookup_elem(&probe_marks, &up_to);
}

// The kernel looks at the instruction again once it has the lock, and if the breakpoint has gone by
// then, it just runs the instruction.
VERIFIED_ALONE int is_copied_breakpoint(__u64 address) {
  if (!looks_like_our_breakpoint(address)) return false;
  struct scratch* scratch = take_scratch_for_mappings();
  if (!scratch) return false;
  struct vm_area_struct* vma = walk_to_vma(scratch, address);
  release_scratch(scratch);
  const __u64 size = BPF_CORE_READ(vma, vm_file, f_inode, i_size);
  return (BPF_CORE_READ(vma, vm_flags) & VM_EXEC) && !bpf_map_lookup_elem(&probed_files, &size);
}

VERIFIED_ALONE int is_rewriter(void) {
  struct pa_task task = {};
  describe_task(current_task(), &task);
  return bpf_map_lookup_elem(&rewriters, &task.image) != NULL;
}

VERIFIED_ALONE int is_in_target(void) {
  struct pa_task task = {};
  return classify_task(&task, CURRENT_TASK) == TASK_TARGET;
}

// A process that has left the target has its probes until the agent's next look. The kernel puts
// the breakpoints in before it gives the task their event, and takes them out after it has taken
// that away, so each process that the agent has seen or was given counts too.
PA_INLINE bool may_have_breakpoints(__u32 pid) {
  return !is_rewriter() && (is_listed(&known_processes, pid) ||
                            (settings.only_listed_processes && is_listed(&listed_processes, pid)) ||
                            is_in_target() || has_probes(CURRENT_TASK));
}

// It moves `rest` on by a word, unless that has a breakpoint. A fault is slow, so the rest of an
// untouched page is skipped.
static long search_next_word(__u32 index, struct pa_span* rest) {
  __u64 word = 0;
  if (rest->start >= rest->end) return 1;
  if (bpf_probe_read_user(&word, sizeof(word), (void*)rest->start) != 0) rest->start |= 4096 - 8;
  for (int byte = 0; byte < 8; byte += BREAKPOINT_BYTES) {
    if ((__u8)(word >> 8 * byte) == (__u8)BREAKPOINT &&
        looks_like_our_breakpoint(rest->start + byte))
      return 1;
  }
  rest->start += 8;
  return 0;
}

// With one CPU, only a tracer can save a thread that hits a copied breakpoint, and the thread may
// have another. So a copy is sought while there is still time to stop the thread.
VERIFIED_ALONE int holds_a_copy(__u64 start, __u64 bytes) {
  const __u64 most_bytes = 8 << 20;
  struct pa_span rest = {start, start + (bytes < most_bytes ? bytes : most_bytes) / 8 * 8};
  bpf_loop((rest.end - start) / 8, search_next_word, &rest, 0);
  return rest.start < rest.end;
}

// It runs when a task asks for the lock of its mappings, so other system calls pay nothing.
PA_INLINE void hold_if_moving_code(void* context) {
  const __s32 call = saved_word(WORD_SYSCALL);
  if (call != -1 && call != SYSCALL_MREMAP && call != SYSCALL_MUNMAP && call != SYSCALL_MMAP &&
      call != SYSCALL_MPROTECT)
    return;
  const __u64 flags = saved_word(WORD_OF_FOURTH_SYSCALL_ARGUMENT);
  const __u64 protection = saved_word(WORD_OF_ARGUMENT(2));
  const __u32 pid = visible_pid(current_task());
  struct pa_hold hold = {.reason = PA_MOVES_CODE, .pid = pid};
  struct pa_span* replaced = &hold.probed;
  const __u64 start = saved_word(WORD_OF_ARGUMENT(0));
  const struct pa_span named = {start, start + saved_word(WORD_OF_ARGUMENT(1))};
  if (pid == 0) return;
  if (call == -1) {
    hold.reason = PA_RUNS_COPY;
    hold.pc = saved_word(WORD_PC) - PA_PC_AFTER_BREAKPOINT;
    if (!is_copied_breakpoint(hold.pc)) return;
  } else if (call == SYSCALL_MREMAP && (flags & MREMAP_FIXED)) {
    hold.copy = named;
    replaced->start = saved_word(WORD_OF_FIFTH_SYSCALL_ARGUMENT);
    replaced->end = replaced->start + saved_word(WORD_OF_ARGUMENT(2));
    if (!changes_probed_code(replaced, CODE_IS_REPLACED)) return;
  } else if (call == SYSCALL_MUNMAP) {
    *replaced = named;
    if (!changes_probed_code(replaced, CODE_IS_UNMAPPED)) return;
    bpf_map_update_elem(&unmapped_code, &pid, &replaced->start, BPF_ANY);
  } else if (call == SYSCALL_MMAP && (flags & MAP_FIXED)) {
    *replaced = named;
    const __u64* gap = bpf_map_lookup_elem(&unmapped_code, &pid);
    const bool fills_the_gap = gap && *gap == named.start;
    if (fills_the_gap) bpf_map_delete_elem(&unmapped_code, &pid);
    if (!fills_the_gap && !changes_probed_code(replaced, CODE_IS_REPLACED)) return;
  } else if (call == SYSCALL_MPROTECT && (protection & PROT_WRITE) &&
             changes_probed_code(&named, CODE_IS_MADE_WRITABLE) && may_have_breakpoints(pid)) {
    hold.reason = PA_REWRITES_CODE;
    *replaced = named;
  } else if (call == SYSCALL_MPROTECT && (protection & PROT_EXEC) && state.spare_cpus == 0 &&
             may_have_breakpoints(pid) && holds_a_copy(named.start, named.end - named.start)) {
    hold.reason = PA_MAY_RUN_COPY;
    hold.copy = named;
  } else {
    return;
  }
  hold.tid = visible_id(current_task());
  hold_for_repair(context, &hold);
}
PROGRAM_WITH_DEPUTY("?raw_tp", hold_code_mover, hold_if_moving_code(context))
