// What every part of the sampler uses: the settings, the scratch buffer in which a program builds
// its sample, and the rings to the agent.
#pragma once

#include <linux/bpf.h>
#include <linux/errno.h>
#include <stddef.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "pmuagent/code_notices.h"
#include "pmuagent/settings.h"
#include "vmlinux/kernel_types.h"

// The verifier checks a global function once, on its own, instead of once for each path that calls
// it. So it knows nothing about the return value. `weak` hides the function's body from the
// compiler too, which would otherwise remove unused arguments, and checks of the return value that
// the verifier needs.
#define VERIFIED_ALONE __attribute__((noinline, weak))

// The agent sets the sizes that are left at 1 here.
#define DEFINE_MAP(name, map_type, key_type, value_type, entries, flags) \
  struct {                                                               \
    __uint(type, map_type);                                              \
    __uint(key_size, sizeof(key_type));                                  \
    __uint(value_size, sizeof(value_type));                              \
    __uint(max_entries, entries);                                        \
    __uint(map_flags, flags);                                            \
  } name SEC(".maps")

// A hash map that BPF adds to is preallocated, because an NMI cannot allocate. These others grow.
#define FILLED_BY_AGENT BPF_F_NO_PREALLOC

const volatile struct pa_settings settings;
struct pa_state state;

// Memory that a walk has found mapped.
struct mapping {
  __u64 start;
  __u64 end;
  __u64 file_offset;
  struct pa_file_key key;
  __u64 changed_ns;
  struct pa_file file;
  __u64 kind;
};
#define RECENT_MAPPINGS 8
#define STACK_BLOCK_BYTES 1024

#define WHOLE_SHARE 65536

// The working space of one run of a program.
struct scratch {
  __u64 index;
  __u64 taken_ns;
  __u64 mm;
  __u64 outcome;            // A walk_outcome.
  __u64 overflow_reading;   // The counter's count at the end of the period.
  __u64 overflow_period;    // The length of that period.
  __u64 sampled_share;      // How much of each member's delta the sample gets, out of WHOLE_SHARE.
  __u64 rest_was_dropped;   // The rest of the delta is from overflows that the kernel dropped.
  __u64 crowded_overflows;  // So far on this CPU; see pa_needs_a_look.
  __u64 mappings_version;   // version_of_mappings() when `mappings` was filled; 0 forbids reuse.
  __u64 last_mapping;
  __u64 block_start;  // The part of the stack that is in `block`.
  __u64 block_bytes;
  __u32 mapping_count;
  __u32 frame_pointer_count;
  __u64 first_frame_pointer;
  struct mapping mappings[RECENT_MAPPINGS];
  __u64 block[STACK_BLOCK_BYTES / 8];
  __u64 tree_node[32];
  struct pa_rule rule;
  __u64 raw_registers[34];
  __u64 frame_pointer_stack[128];
  __u64 stack_hash;

  __u64 interpreter_was_read;
  struct pa_runtime_layout runtime_layout;
  __u64 runtime_state[4];  // For the runtime whose frames are being read.
  __u64 jit_was_sought;
  __u64 jit_search_steps;        // So far in this sample.
  struct pa_runtime_layout jit;  // The process's; its kind is 0 if it has none.
  __u64 jit_position;   // 0 unless the frame is in the JIT's own binary; then 1 plus its position.
  struct pa_code code;  // That of the frame which a runtime is making.
  struct pa_registers registers_at_miss;
  struct pa_text_place names[PA_NAME_PARTS];
  // The copy of the stack begins after the sample's last frame, and goes on here.
  struct pa_sample sample;
  __u8 room_for_copy[PA_COPY_PAGES * PA_COPY_PAGE_BYTES];
};

// A scratch buffer is too large for a per-CPU map, so each CPU has its own range of this array.
DEFINE_MAP(scratches, BPF_MAP_TYPE_ARRAY, __u32, struct scratch, 1, 0);
DEFINE_MAP(scratch_statuses, BPF_MAP_TYPE_ARRAY, __u32, struct pa_scratch_status, 1,
           BPF_F_MMAPABLE);

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 4096);
} messages SEC(".maps");

// Only for waking the collecting thread. Another thread reads the messages, and may be held up.
struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 4096);
} alarms SEC(".maps");

PA_INLINE void* array_entry(void* map, __u32 index) { return bpf_map_lookup_elem(map, &index); }

PA_INLINE void add_to(__u64* sum, __u64 value) { __sync_fetch_and_add(sum, value); }

PA_INLINE void loop(__u32 times, long (*step)(__u32, struct scratch**), struct scratch* scratch) {
  bpf_loop(times, step, &scratch, 0);
}

// 0 if it cannot be read. The helper sees to that, and each instruction adds to the verifier's
// time.
PA_INLINE __u64 user_word(__u64 address) {
  __u64 word;
  bpf_probe_read_user(&word, sizeof(word), (void*)address);
  return word;
}

// An assignment takes two instructions for each word, and so longer to verify.
#define COPY_STRUCT(to, from) bpf_probe_read_kernel(&(to), sizeof(to), &(from))

// Each program claims a per-CPU scratch buffer, because an NMI can interrupt a program that is
// using one. A program tries its CPU's buffers in order, starting at the index for its kind. The
// kernel never nests two overflow programs or two scheduler programs, so one buffer is enough for
// each. A probe's program can be preempted while it holds a buffer, so hooks get the rest.
enum first_scratch { SCRATCH_OF_OVERFLOWS, SCRATCH_OF_SCHEDULER, SCRATCH_OF_HOOKS };

// Returns the index of the claimed scratch buffer, or -1. The compare-and-swap is a full barrier:
// when the agent swaps the sum tables, either it sees this claim and waits for the program, or the
// program sees the new state.active_buffer.
VERIFIED_ALONE int claim_scratch(__u32 first) {
  for (__u32 i = 0; i < PA_MAX_SCRATCHES_PER_CPU && first + i < settings.scratches_per_cpu; i++) {
    const __u32 index = bpf_get_smp_processor_id() * settings.scratches_per_cpu + first + i;
    struct pa_scratch_status* status = array_entry(&scratch_statuses, index);
    if (!status) break;
    const __u64 free = status->sequence & ~1ULL;
    if (__sync_val_compare_and_swap(&status->sequence, free, free + 1) == free) return index;
  }
  return -1;
}

PA_INLINE struct scratch* take_scratch(enum first_scratch first) {
  const __u32 index = claim_scratch(first);
  struct scratch* scratch = array_entry(&scratches, index);
  if (!scratch) return NULL;
  scratch->index = index;
  if (settings.measures_itself) scratch->taken_ns = bpf_ktime_get_ns();
  return scratch;
}

PA_INLINE struct pa_scratch_status* status_of(const struct scratch* scratch) {
  return array_entry(&scratch_statuses, scratch->index);
}

PA_INLINE void release_scratch(const struct scratch* scratch) {
  struct pa_scratch_status* status = status_of(scratch);
  if (!status) return;
  if (settings.measures_itself) status->busy_ns += bpf_ktime_get_ns() - scratch->taken_ns;
  __sync_lock_test_and_set(&status->sequence, status->sequence + 1);
}

// Returns whether the message was sent. The agent also looks for itself, a few times a second.
PA_INLINE bool wake_agent(void) {
  __u64 alarm = 0;
  return bpf_ringbuf_output(&alarms, &alarm, sizeof(alarm), 0) == 0;
}

// Turns a pointer into an integer, because the verifier does not let a global function take a
// kernel pointer.
PA_INLINE __u64 address_of(const void* pointer) {
  __u64 address = 0;
  bpf_probe_read_kernel(&address, sizeof(address), &pointer);
  return address;
}

// The ids of the code objects and JIT processes that BPF has already reported to the agent.
DEFINE_MAP(announcements, BPF_MAP_TYPE_ARRAY, __u32, __u64, 1 << PA_ANNOUNCEMENT_BITS,
           BPF_F_MMAPABLE);

PA_INLINE __u64* announcement_slot(__u64 id) {
  return array_entry(&announcements, pa_announcement_slot(id));
}

// Where a JIT last found the start of the code at an address. It must check what it gets.
#define CODE_HINT_BITS 14
DEFINE_MAP(code_hints, BPF_MAP_TYPE_ARRAY, __u32, __u64, 1 << CODE_HINT_BITS, 0);

PA_INLINE __u64* code_hint_slot(__u64 address) {
  return array_entry(&code_hints, pa_mix(0, address) >> (64 - CODE_HINT_BITS));
}

PA_INLINE struct task_struct* current_task(void) { return bpf_get_current_task_btf(); }
