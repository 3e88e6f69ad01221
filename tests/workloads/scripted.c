// Programs that tell the scripted PMU what they count: scripted MODE AMOUNT [CYCLE_US [WORK_US]].
// Each prints its true counts as lines of "truth NAME COUNT". Their rates are those of a real CPU.
// See tests/guest/pmu/scripted_pmu.h.
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "../guest/pmu/scripted_pmu.h"
#include "keep.h"

#define INLINE static inline __attribute__((always_inline))

static int device;
static volatile struct scripted_page* page;
static volatile struct scripted_cpu* script;
static volatile __u32* apic;
static long amount;
static long cycle_us = 1000000;
static long work_us;

// The counts are those of one CPU, so the program must stay there until it moves itself.
static void move_to(long cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof(set), &set) != 0) perror("sched_setaffinity"), exit(1);
  script = &page->cpus[cpu];
}

// Returns whether a counter has overflowed.
INLINE int add(int source, long count) {
  asm volatile("addq %1, %0" : "+m"(script->sources[source].count) : "r"(count));
  return script->sources[source].count >= script->sources[source].next_overflow;
}

// The NMI comes at the end of the emulator's block, which the jump keeps inside this function.
INLINE void interrupt(void) {
  apic[APIC_COMMAND_WORD] = APIC_NMI_TO_SELF;
  asm volatile("jmp 1f; 1: nop");
}

// Under -icount a step takes ten microseconds, and it costs the emulator almost nothing. The
// emulator runs one CPU at a time, and without the `pause` it would starve the other.
#define STEP_US 10
#define CYCLES_IN_A_STEP (STEP_US * 1000L * CYCLES_IN_A_NS)
#define INSTRUCTIONS_IN_A_STEP (CYCLES_IN_A_STEP * 12 / 5)
INLINE void work(void) { asm volatile(".rept 2460; nop; .endr; pause"); }

INLINE long run(long microseconds, long misses_in_a_step) {
  for (long i = 0; i < microseconds / STEP_US; i++) {
    work();
    if (add(CYCLES, CYCLES_IN_A_STEP) | add(INSTRUCTIONS, INSTRUCTIONS_IN_A_STEP) |
        add(CACHE_MISSES, misses_in_a_step))
      interrupt();
  }
  return microseconds / STEP_US * misses_in_a_step;
}

KEEP long missing(long microseconds) { return run(microseconds, CYCLES_IN_A_STEP / 10); }
KEEP long clean(long microseconds) { return run(microseconds, CYCLES_IN_A_STEP / 1000); }
KEEP long storm(long microseconds) { return run(microseconds, CYCLES_IN_A_STEP / 2); }
KEEP long quiet(long microseconds) {
  for (long i = 0; i < microseconds; i += 100) run(100 - STEP_US, 0), run(STEP_US, 3);
  return microseconds / 100 * 3;
}

static void tell(const char* function, long count) {
  fprintf(stderr, "truth %s %ld\n", function, count);
}

// For `amount` seconds, one function misses 100 times as often as the other, a tenth of the time.
KEEP void bursts(void) {
  long in_missing = 0;
  long in_clean = 0;
  for (long us = 0; us < amount * 1000000; us += cycle_us) {
    in_clean += clean(cycle_us * 9 / 10);
    in_missing += missing(cycle_us / 10);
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
    in_clean += clean(1000000);
    script->bpf_is_busy = 1;
    in_missing += missing(10000);
    script->bpf_is_busy = 0;
  }
  tell("missing", in_missing);
  tell("clean", in_clean);
}

// Returns the misses, which are also added to `part`.
INLINE long run_elsewhere(long microseconds, volatile __u64* part) {
  for (long i = 0; i < microseconds / STEP_US; i++) {
    work();
    *part += 300;
    if (add(CACHE_MISSES, 300)) interrupt();
  }
  return microseconds / STEP_US * 300;
}
KEEP long run_guest(long microseconds) {
  return run_elsewhere(microseconds, &script->sources[CACHE_MISSES].in_guest);
}
KEEP long run_kernel(long microseconds) {
  return run_elsewhere(microseconds, &script->sources[CACHE_MISSES].in_kernel);
}

KEEP void hypervisor(void) {
  tell("clean", clean(amount * 1000));
  tell("run_guest", run_guest(amount * 1000));
}

KEEP void levels(void) {
  tell("clean", clean(amount * 1000));
  tell("run_kernel", run_kernel(amount * 1000));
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
  return add(CACHE_MISSES, 100) | add(CYCLES, CYCLES_IN_A_STEP);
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
  script->precise_address = page->kernel_address;
  interrupt();
}

// The NMI comes late, in four ways that each have a quarter of the misses.
KEEP void skid(void) {
  for (long i = 0; i < amount * 1000 / STEP_US; i++) {
    if (returns_first()) interrupt();
  }
  for (long i = 0; i < amount * 1000 / STEP_US; i++) calls_first();
  for (long i = 0; i < amount * 1000 / STEP_US; i++) enters_kernel_first();
  for (long i = 0; i < amount * 1000 / STEP_US; i++) leaves_kernel_first();
  script->precise_address = 0;
  tell("each", amount * 10000);
  tell("table", (long)table);
}

// A function's pipeline, in hundredths of Zen 4's six slots in a cycle. Bad speculation is what is
// dispatched and does not retire.
static long steps_in_all;
static long misses_in_all;
INLINE void run_pipeline(long microseconds, long front_end, long bad_speculation, long back_end,
                         long smt, long misses_in_a_step) {
  const long hundredth = 6 * CYCLES_IN_A_STEP / 100;
  const long retired = 100 - front_end - bad_speculation - back_end - smt;
  for (long i = 0; i < microseconds / STEP_US; i++) {
    work();
    if (add(CYCLES, CYCLES_IN_A_STEP) | add(INSTRUCTIONS, INSTRUCTIONS_IN_A_STEP) |
        add(CACHE_MISSES, misses_in_a_step) | add(FRONT_END_SLOTS, front_end * hundredth) |
        add(BACK_END_SLOTS, back_end * hundredth) | add(SMT_SLOTS, smt * hundredth) |
        add(DISPATCHED_OPS, (retired + bad_speculation) * hundredth) |
        add(RETIRED_OPS, retired * hundredth))
      interrupt();
  }
  steps_in_all += microseconds / STEP_US;
  misses_in_all += microseconds / STEP_US * misses_in_a_step;
}

KEEP void starved(long microseconds) { run_pipeline(microseconds, 55, 10, 10, 5, 30); }
KEEP void guessing(long microseconds) { run_pipeline(microseconds, 10, 50, 10, 10, 30); }
KEEP void waiting(long microseconds) { run_pipeline(microseconds, 5, 5, 80, 0, 9000); }

// Three functions with their own pipelines take turns of 2 to 4 ms, also across calls of this.
KEEP void take_turns(long microseconds) {
  static void (*const functions[])(long) = {starved, guessing, waiting};
  static unsigned seed = 1;
  static long turn;
  static long left_of_turn;
  while (microseconds > 0) {
    if (left_of_turn == 0) turn++, left_of_turn = 2000 + rand_r(&seed) % 200 * STEP_US;
    const long part = left_of_turn < microseconds ? left_of_turn : microseconds;
    functions[turn % 3](part);
    left_of_turn -= part;
    microseconds -= part;
  }
}

// For `amount` seconds it works once in each cycle, for all of it by default. It wakes at exact
// multiples of the cycle, which can miss every scheduler tick, and changes its CPU now and then.
KEEP void pipelines(void) {
  const long cpus = sysconf(_SC_NPROCESSORS_ONLN);
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  const long start_us = ((now.tv_sec * 1000000 + now.tv_nsec / 1000) / 4000 + 1) * 4000 + 500;
  for (long us = 0; us < amount * 1000000; us += cycle_us) {
    if (us % 1500000 < cycle_us) move_to(us / 1500000 % cpus);
    const struct timespec wake = {(start_us + us) / 1000000, (start_us + us) % 1000000 * 1000};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL);
    take_turns(work_us ? work_us : cycle_us);
  }
  tell("cycles", steps_in_all * CYCLES_IN_A_STEP);
  tell("instructions", steps_in_all * INSTRUCTIONS_IN_A_STEP);
  tell("cache-misses", misses_in_all);
}

// Returns when cache misses have been sampled for `amount` seconds, which no trial run lasts.
KEEP void await(void) {
  const volatile struct scripted_source* misses = &script->sources[CACHE_MISSES];
  for (long tenths = 0; tenths < 10 * amount; usleep(100000))
    tenths = misses->next_overflow - misses->count < INT64_MAX ? tenths + 1 : 0;
}

#define MODE(name) \
  { #name, name }

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    void (*run)(void);
  } modes[] = {MODE(bursts), MODE(leap), MODE(dropped),   MODE(hypervisor),
               MODE(levels), MODE(skid), MODE(pipelines), MODE(await)};
  device = open("/dev/scripted_pmu", O_RDWR);
  char* pages = mmap(0, 2L * 4096, PROT_READ | PROT_WRITE, MAP_SHARED, device, 0);
  if (pages == MAP_FAILED) return perror("/dev/scripted_pmu"), 1;
  page = (void*)pages;
  move_to(sched_getcpu());
  apic = (void*)(pages + 4096);
  for (size_t i = 0; argc >= 3 && i < sizeof(modes) / sizeof(modes[0]); i++) {
    if (strcmp(argv[1], modes[i].name) != 0) continue;
    amount = strtol(argv[2], NULL, 10);
    if (argc > 3) cycle_us = strtol(argv[3], NULL, 10);
    if (argc > 4) work_us = strtol(argv[4], NULL, 10);
    modes[i].run();
    return 0;
  }
  return 2;
}
