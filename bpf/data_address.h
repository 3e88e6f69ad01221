// For --data: takes the address of the memory access that an overflow is about.
#pragma once

#include "bpf/sample.h"

#define PERF_SAMPLE_ADDR (1 << 3)
#define PERF_SAMPLE_DATA_SRC (1 << 15)
#define PERF_MEM_OP_LOAD 2
#define PERF_MEM_OP_STORE 4
#define LARGEST_THREAD_STACK (1ULL << 30)

PA_INLINE bool is_in_stack(__u64 address, __u64 sp, __u64 end) {
  return end - sp < LARGEST_THREAD_STACK && address + PA_COPY_PAGE_BYTES >= sp && address < end;
}

// The records of mappings cannot tell these. A thread's stack is anonymous memory like any other,
// and ends at its thread pointer. The heap's first piece is reported before it has its name.
PA_INLINE __u64 place_of(__u64 address, __u64 sp) {
  const struct mm_struct* mm = current_task()->mm;
  if (!mm) return 0;
  if (address >= mm->start_brk && address < mm->brk) return PA_DATA_IS_IN_HEAP;
  return is_in_stack(address, sp, thread_pointer()) || is_in_stack(address, sp, mm->start_stack)
             ? PA_DATA_IS_IN_STACK
             : 0;
}

// A driver fills in only the fields that it flags. `sp` is the interrupted stack pointer.
PA_INLINE void take_data_address(struct overflow* overflow, struct pa_sample* sample, __u64 sp) {
  struct perf_sample_data* data = BPF_CORE_READ((struct bpf_perf_event_data_kern*)overflow, data);
  const __u64 flags = BPF_CORE_READ(data, sample_flags);
  const __u64 address = flags & PERF_SAMPLE_ADDR ? BPF_CORE_READ(data, addr) : 0;
  if (address < PA_CACHE_LINE_BYTES) return;
  const __u64 operation = flags & PERF_SAMPLE_DATA_SRC ? BPF_CORE_READ(data, data_src.val) : 0;
  sample->context.data = address & ~(PA_CACHE_LINE_BYTES - 1ULL);
  sample->data_offsets = 1ULL << address % PA_CACHE_LINE_BYTES;
  if ((operation & (PERF_MEM_OP_LOAD | PERF_MEM_OP_STORE)) == PERF_MEM_OP_LOAD)
    sample->context.data |= PA_DATA_IS_LOAD;
  sample->context.data |= place_of(address, sp);
}
