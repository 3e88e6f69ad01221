#include "tests/unit/bpf/sampler.h"

#include <linux/bpf.h>
#include <string.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

static struct fake_kernel kernel;

// CO-RE is for the kernel's own structures, which these tests do not reach.
#undef BPF_CORE_READ
#undef bpf_core_field_exists
#undef bpf_core_field_offset
#undef bpf_core_field_size
#undef bpf_core_type_size
#undef bpf_core_read_str
#define BPF_CORE_READ(from, ...) (___arrow(from, __VA_ARGS__))
#define bpf_core_field_exists(...) true
#define bpf_core_field_offset(...) 0
#define bpf_core_field_size(...) 0
#define bpf_core_type_size(type) sizeof(type)
#define bpf_core_read_str(to, bytes, from) (void)(from)

// In BPF the settings are constant.
#define settings (*settings_of_run)

static void* look_up(const void* map, const void* key);

static long read_stack(void* to, __u32 bytes, const void* from) {
  const __u64 offset = (__u64)from - FAKE_STACK_START;
  memset(to, 0, bytes);
  if (offset >= sizeof(kernel.stack) || offset + bytes > sizeof(kernel.stack)) return -1;
  memcpy(to, (const char*)kernel.stack + offset, bytes);
  return 0;
}

// The other helpers are libbpf's, and a call of one would crash.
#define bpf_map_lookup_elem look_up
#define bpf_probe_read_user read_stack
#define bpf_ktime_get_ns() kernel.now_ns
#define bpf_get_smp_processor_id() 0
#define bpf_get_current_pid_tgid() (kernel.pid << 32 | kernel.pid)
#define bpf_get_current_task() ((__u64)(&running_task))
#define bpf_get_prandom_u32() (__u32)((kernel.random = pa_mix(kernel.random, 1)) >> 16)
#define bpf_perf_event_read(map, slot) kernel.readings[slot]
#define bpf_ringbuf_query(ring, what) kernel.unread_bytes
#define bpf_ringbuf_output(ring, message, bytes, flags) ((void)(message), kernel.alarms++, 0)

#include "bpf/common.h"

static struct task_struct running_task;

// With this, the runtimes use the same scratch buffer as the rest.
#define __bpf__
#include "bpf/counters.h"
#include "bpf/unwinder.h"

#define RULE_CACHE_BITS 8

static struct scratch scratch;
static struct pa_chunk chunk;
static __u64 arena[512];
static struct cached_rule cache[1 << RULE_CACHE_BITS];

static void* look_up(const void* map, const void* key) {
  const __u32 index = *(const __u32*)key;
  if (map == &evsels) return &kernel.evsels[index];
  if (map == &counters) return &kernel.counters[index];
  if (map == &listed_processes) return &kernel.listed_processes;
  if (map == &chunks) return &chunk;
  if (map == &rule_arena) return arena;
  return map == &rule_caches ? &cache[index] : NULL;
}

struct fake_kernel* boot_fake_kernel(void) {
  memset(&kernel, 0, sizeof(kernel));
  memset(&scratch, 0, sizeof(scratch));
  memset(cache, 0, sizeof(cache));
  kernel.agents_settings = (struct pa_settings){.evsel_count = FAKE_EVSELS,
                                                .only_listed_processes = true,
                                                .rule_arena_words = sizeof(arena) / 8,
                                                .rule_cache_bits = RULE_CACHE_BITS};
  settings_of_run = &kernel.agents_settings;
  return &kernel;
}

bool fake_overflow(__u32 evsel, __u64 period, bool in_user_mode) {
  scratch.overflow_reading = kernel.readings[evsel];
  scratch.overflow_period = period;
  scratch.sampled_share = WHOLE_SHARE;
  if (!collect_deltas(&scratch, evsel, in_user_mode)) return false;
  for (__u32 i = 0; i < scratch.sample.delta_count; i++)
    enter_in_books(&scratch.sample.deltas[i], true);
  return true;
}

void load_fake_rules(const struct pa_rule* rules, __u32 count) {
  chunk.row_count = count;
  for (__u32 i = 0; i < count; i++) {
    const __u32 row = i * FAKE_FUNCTION_BYTES << 16 | i;
    memcpy((char*)arena + i * sizeof(row), &row, sizeof(row));
  }
  memcpy(arena + (count + 1) / 2, rules, count * sizeof(*rules));
  scratch.mapping_count = 1;
  scratch.mappings[0] =
      (struct mapping){.start = FAKE_CODE_START,
                       .end = FAKE_CODE_START + (__u64)count * FAKE_FUNCTION_BYTES,
                       .file = {.id = FAKE_FILE_ID, .has_rules = true},
                       .kind = MAPPING_KNOWN_FILE};
}

__u32 fake_walk(struct pa_sample* sample) {
  scratch.sample = *sample;
  scratch.block_bytes = 0;
  __u32 steps = 0;
  // To find any other mapping would take a real kernel.
  while (pa_frame_address(&scratch.sample.registers) - FAKE_CODE_START <
         scratch.mappings[0].end - FAKE_CODE_START) {
    steps++;
    if (!walk_one_frame(&scratch)) break;
  }
  *sample = scratch.sample;
  return steps;
}
