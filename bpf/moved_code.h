// To get huge pages, a program may put a copy of its code in the place of that code. The copy has
// our breakpoints, but the kernel knows them only in the file, so the first hit would kill the
// program. This stops it on its way back from the system call, and the agent repairs the copy.
#pragma once

#include "bpf/arch.h"
#include "bpf/mappings.h"
#include "bpf/target.h"
#include "pmuagent/probes.h"

// A file is known by its size, since overlayfs shows the agent another inode than the one that is
// mapped. A chance match only costs a process one short stop.
DEFINE_MAP(probed_files, BPF_MAP_TYPE_HASH, __u64, struct pa_span, PA_MAX_PROBED_FILES,
           BPF_F_NO_PREALLOC);
DEFINE_MAP(code_movers, BPF_MAP_TYPE_HASH, __u32, struct pa_code_mover, 1, 0);

#define MAP_FIXED 0x10
#define MREMAP_FIXED 2
#define SIGSTOP 19

// Whether the mapping at `address` has breakpoints between `start` and `end`. To unload a library
// is to unmap more than its code, so an unmapping counts only if it stays within the mapping.
VERIFIED_ALONE int has_breakpoints(struct scratch* scratch, __u64 address,
                                   const struct pa_span* range, int is_unmapping) {
  if (!scratch || !range) return false;
  struct vm_area_struct* vma = walk_to_vma(scratch, address);
  if (!(BPF_CORE_READ(vma, vm_flags) & VM_EXEC) || !BPF_CORE_READ(vma, anon_vma)) return false;
  if (is_unmapping && range->end > BPF_CORE_READ(vma, vm_end)) return false;
  const __u64 size = BPF_CORE_READ(vma, vm_file, f_inode, i_size);
  const struct pa_span* probes = bpf_map_lookup_elem(&probed_files, &size);
  const __u64 file_start = BPF_CORE_READ(vma, vm_start) - (BPF_CORE_READ(vma, vm_pgoff) << page_shift);
  return probes && file_start + probes->start < range->end &&
         file_start + probes->end > range->start;
}

PA_INLINE bool replaces_probed_code(const struct pa_span* range, bool is_unmapping) {
  struct scratch* scratch = take_scratch(SCRATCH_OF_HOOKS);
  if (!scratch) return false;
  scratch->mm = (__u64)BPF_CORE_READ(current_task(), mm);
  scratch->mappings_version = 0;
  const bool replaces = has_breakpoints(scratch, range->start, range, is_unmapping) ||
                        has_breakpoints(scratch, (range->start + range->end) / 2, range, is_unmapping);
  release_scratch(scratch);
  return replaces;
}

// It runs when a task asks for the lock of its mappings, so other system calls pay nothing.
SEC("?raw_tp")
int stop_code_mover(void* context) {
  __u64 words[WORD_SYSCALL + 1];
  bpf_probe_read_kernel(words, sizeof(words), (void*)bpf_task_pt_regs(current_task()));
  const __u32 call = words[WORD_SYSCALL];
  const __u64 flags = words[WORD_OF_FOURTH_SYSCALL_ARGUMENT];
  struct pa_code_mover mover = {.is_stopped = 1};
  struct pa_span* range = &mover.replaced;
  if (call == SYSCALL_MREMAP && (flags & MREMAP_FIXED)) {
    range->start = words[WORD_OF_FIFTH_SYSCALL_ARGUMENT];
    range->end = range->start + words[WORD_OF_ARGUMENT(2)];
  } else if (call == SYSCALL_MUNMAP || (call == SYSCALL_MMAP && (flags & MAP_FIXED))) {
    range->start = words[WORD_OF_ARGUMENT(0)];
    range->end = range->start + words[WORD_OF_ARGUMENT(1)];
  } else {
    return 0;
  }
  const __u32 pid = visible_pid(current_task());
  // The copy may be in a file, which is mapped only after the code has been unmapped.
  const struct pa_code_mover* earlier = bpf_map_lookup_elem(&code_movers, &pid);
  const bool fills_the_gap = earlier && earlier->replaced.start == range->start;
  if (pid != 0 && (fills_the_gap || replaces_probed_code(range, call == SYSCALL_MUNMAP)) &&
      bpf_map_update_elem(&code_movers, &pid, &mover, BPF_ANY) == 0)
    bpf_send_signal_thread(SIGSTOP);
  return 0;
}
