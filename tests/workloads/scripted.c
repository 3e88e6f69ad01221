// Programs that tell the scripted PMU what they count: scripted MODE AMOUNT [CYCLE_MS]. Each prints
// its true counts as lines of "truth FUNCTION COUNT". See tests/guest/pmu/scripted_pmu.h.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../guest/pmu/scripted_pmu.h"
#include "keep.h"

#define INLINE static inline __attribute__((always_inline))

static int device;
static volatile struct scripted_page* script;
static volatile __u32* apic;
static long amount;
static long cycle_ms = 1000;

// Returns whether a counter has overflowed.
INLINE int add(int source, long count) {
  return __atomic_add_fetch(&script->sources[source].count, count, __ATOMIC_RELAXED) >=
         script->sources[source].next_overflow;
}

// The NMI comes at the end of the emulator's block, which the jump keeps inside this function.
INLINE void interrupt(void) {
  apic[APIC_COMMAND_WORD] = APIC_NMI_TO_SELF;
  asm volatile("jmp 1f; 1: nop");
}

// Under -icount this is a microsecond, and it costs the emulator almost nothing.
INLINE void work(void) { asm volatile(".rept 235; nop; .endr"); }

INLINE long run(long steps, long misses_in_a_step) {
  for (long i = 0; i < steps; i++) {
    work();
    if (add(CYCLES, 1000) | add(INSTRUCTIONS, 250) | add(CACHE_MISSES, misses_in_a_step))
      interrupt();
  }
  return steps * misses_in_a_step;
}

KEEP long missing(long steps) { return run(steps, 100); }
KEEP long clean(long steps) { return run(steps, 1); }
KEEP long storm(long steps) { return run(steps, 500); }
KEEP long quiet(long steps) {
  for (long i = 0; i < steps; i += 100) run(99, 0), run(1, 1);
  return steps / 100;
}

static void tell(const char* function, long count) {
  fprintf(stderr, "truth %s %ld\n", function, count);
}

// For `amount` seconds, one function misses 100 times as often as the other, a tenth of the time.
KEEP void bursts(void) {
  long in_missing = 0;
  long in_clean = 0;
  for (long ms = 0; ms < amount * 1000; ms += cycle_ms) {
    in_clean += clean(cycle_ms * 900);
    in_missing += missing(cycle_ms * 100);
  }
  tell("missing", in_missing);
  tell("clean", in_clean);
}

// After `amount` seconds the rate leaps by a factor of 50,000, for one more.
KEEP void leap(void) {
  tell("quiet", quiet(amount * 1000000));
  tell("storm", storm(1000000));
}

// The overflows of `missing` are dropped, so their counts are waiting when `clean` gets a sample.
KEEP void dropped(void) {
  long in_missing = 0;
  long in_clean = 0;
  for (long i = 0; i < amount; i++) {
    in_clean += clean(100000);
    script->bpf_is_busy = 1;
    in_missing += missing(1000);
    script->bpf_is_busy = 0;
  }
  tell("missing", in_missing);
  tell("clean", in_clean);
}

KEEP long run_guest(long steps) {
  for (long i = 0; i < steps; i++) {
    work();
    script->sources[CACHE_MISSES].in_guest += 10;
    if (add(CACHE_MISSES, 10)) interrupt();
  }
  return steps * 10;
}

KEEP void hypervisor(void) {
  tell("clean", clean(amount * 1000));
  tell("run_guest", run_guest(amount * 1000));
}

// Each of these has a frame of another size, so one's unwind rule is wrong for the next one's
// stack.
static char table[4096];
INLINE int miss(void) {
  __u64 here = 0;
  work();
  asm volatile("lea (%%rip), %0" : "=r"(here));
  script->precise_address = here;
  script->data_address = (__u64)table;
  return add(CACHE_MISSES, 10);
}
KEEP int returns_first(void) {
  volatile char frame[200];
  frame[0] = 0;
  return miss() + frame[0];
}
KEEP void interrupted(void) {
  volatile char frame[72];
  frame[0] = 0;
  interrupt();
  table[0] = frame[0];
}
KEEP void calls_first(void) {
  if (miss()) interrupted();
}
KEEP void enters_kernel_first(void) {
  if (miss()) ioctl(device, SCRIPTED_INTERRUPT_IN_KERNEL);
}
KEEP void leaves_kernel_first(void) {
  if (!miss()) return;
  script->precise_address = script->kernel_address;
  interrupt();
}

// The NMI comes late, in four ways that each have a quarter of the misses.
KEEP void skid(void) {
  for (long i = 0; i < amount * 1000; i++) {
    if (returns_first()) interrupt();
  }
  for (long i = 0; i < amount * 1000; i++) calls_first();
  for (long i = 0; i < amount * 1000; i++) enters_kernel_first();
  for (long i = 0; i < amount * 1000; i++) leaves_kernel_first();
  script->precise_address = 0;
  tell("each", amount * 10000);
  tell("table", (long)table);
}

// Of Zen 4's 6,000 slots in a step. Bad speculation is what is dispatched and does not retire.
INLINE void run_pipeline(long steps, long front_end, long bad_speculation, long back_end) {
  const long retired = 6000 - front_end - bad_speculation - back_end;
  for (long i = 0; i < steps; i++) {
    work();
    if (add(CYCLES, 1000) | add(FRONT_END_SLOTS, front_end) | add(BACK_END_SLOTS, back_end) |
        add(DISPATCHED_OPS, retired + bad_speculation) | add(RETIRED_OPS, retired))
      interrupt();
  }
}

KEEP void starved(long steps) { run_pipeline(steps, 3600, 600, 600); }
KEEP void guessing(long steps) { run_pipeline(steps, 600, 3000, 900); }
KEEP void waiting(long steps) { run_pipeline(steps, 300, 300, 4800); }

// For `amount` seconds, three functions with their own pipelines take turns of 2 to 4 ms.
KEEP void pipelines(void) {
  unsigned seed = 1;
  for (long ms = 0; ms < amount * 1000; ms += 9) {
    starved(2000 + rand_r(&seed) % 2000);
    guessing(2000 + rand_r(&seed) % 2000);
    waiting(2000 + rand_r(&seed) % 2000);
  }
}

#define MODE(name) \
  { #name, name }

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    void (*run)(void);
  } modes[] = {MODE(bursts),     MODE(leap), MODE(dropped),
               MODE(hypervisor), MODE(skid), MODE(pipelines)};
  device = open("/dev/scripted_pmu", O_RDWR);
  char* pages = mmap(0, 2L * 4096, PROT_READ | PROT_WRITE, MAP_SHARED, device, 0);
  if (pages == MAP_FAILED) return perror("/dev/scripted_pmu"), 1;
  script = (void*)pages;
  apic = (void*)(pages + 4096);
  for (size_t i = 0; argc >= 3 && i < sizeof(modes) / sizeof(modes[0]); i++) {
    if (strcmp(argv[1], modes[i].name) != 0) continue;
    amount = strtol(argv[2], NULL, 10);
    if (argc > 3) cycle_ms = strtol(argv[3], NULL, 10);
    modes[i].run();
    return 0;
  }
  return 2;
}
