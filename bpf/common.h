// What every part of the sampler uses.
#pragma once

#include <linux/bpf.h>
#include <linux/errno.h>
#include <stddef.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "pmuagent/settings.h"
#include "vmlinux/kernel_types.h"

// The verifier checks a global function once, on its own, instead of once for each way to it.
#define VERIFIED_ALONE __attribute__((noinline))

// The agent sets the sizes that are left at 1 here.
#define DEFINE_MAP(name, map_type, key_type, value_type, entries, flags) \
  struct {                                                               \
    __uint(type, map_type);                                              \
    __uint(key_size, sizeof(key_type));                                  \
    __uint(value_size, sizeof(value_type));                              \
    __uint(max_entries, entries);                                        \
    __uint(map_flags, flags);                                            \
  } name SEC(".maps")

const volatile struct pa_settings settings;
struct pa_state state;

// Memory that the sample in hand has found mapped. It is never kept for another sample.
struct mapping {
  __u64 start;
  __u64 end;
  __u64 file_offset;
  struct pa_file_key key;
  struct pa_file file;
  __u64 kind;
};
#define RECENT_MAPPINGS 8

// A CPU's working space. The kernel does not nest perf_event programs.
struct scratch {
  __u64 mm;
  __u64 outcome;
  __u64 periods_since_tick;
  __u32 mapping_count;
  __u32 frame_pointer_count;
  struct mapping mappings[RECENT_MAPPINGS];
  __u64 tree_node[32];
  struct pa_rule rule;
  __u64 raw_registers[34];
  __u64 frame_pointer_stack[128];
  __u64 stack_hash;
  __u64 copy_end;
  __u64 python_was_read;
  __u64 python_cursor;
  __u64 python_cframe;
  struct pa_python_layout python_layout;
  // These two are sent to the agent as one message.
  struct pa_sample sample;
  __u8 stack_copy[PA_COPY_PAGES * PA_COPY_PAGE_BYTES];
};

// Too large for a per-CPU array.
DEFINE_MAP(scratches, BPF_MAP_TYPE_ARRAY, __u32, struct scratch, 1, 0);
DEFINE_MAP(cpus, BPF_MAP_TYPE_ARRAY, __u32, struct pa_cpu, 1, BPF_F_MMAPABLE);

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 4096);
} messages SEC(".maps");

PA_INLINE void* array_entry(void* map, __u32 index) { return bpf_map_lookup_elem(map, &index); }

PA_INLINE struct scratch* this_scratch(void) {
  return array_entry(&scratches, bpf_get_smp_processor_id());
}

PA_INLINE struct pa_cpu* this_cpu(void) { return array_entry(&cpus, bpf_get_smp_processor_id()); }

// What the agent has been told of. A collision only makes us tell it again.
#define ANNOUNCEMENT_BITS 15
DEFINE_MAP(announcements, BPF_MAP_TYPE_ARRAY, __u32, __u64, 1 << ANNOUNCEMENT_BITS, 0);

PA_INLINE __u64* announcement_slot(__u64 id) {
  return array_entry(&announcements, pa_mix(0, id) >> (64 - ANNOUNCEMENT_BITS));
}

PA_INLINE struct task_struct* current_task(void) { return bpf_get_current_task_btf(); }
