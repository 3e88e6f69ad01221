// Programs that measure a profiler or strain it: strain MODE AMOUNT SECONDS.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

static volatile long sink;
static long amount;
static long end_ns;

static inline __attribute__((always_inline)) long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

KEEP void work(long ns) {
  for (const long end = now() + ns; now() < end;) {
    for (int i = 0; i < 500; i++) sink = i;
  }
}

// Prints the median of the gaps in the clock. With enough samples, that is what one of them takes.
KEEP void watch_clock(void) {
  enum { kStepNs = 50, kSteps = 2000, kShortestNs = 1000 };
  static long counts[kSteps];
  long gaps = 0;
  for (long last = now(); last < end_ns;) {
    const long gap = now() - last;
    last += gap;
    if (gap < kShortestNs || gap / kStepNs >= kSteps) continue;
    counts[gap / kStepNs]++;
    gaps++;
  }
  long step = 0;
  for (long seen = 0; (seen += counts[step]) < gaps / 2;) step++;
  fprintf(stderr, "gap %ld\n", step * kStepNs);
}

KEEP void sink_to(long depth) {
  volatile unsigned char locals[64] = {0};
  depth > 0 ? sink_to(depth - 1) : watch_clock();
  sink = locals[0];
}
KEEP void gaps(void) { sink_to(amount); }

// The bits of a number choose the way down, so there are `amount` distinct stacks.
KEEP void go_down(long way);
KEEP void left(long way) { go_down(way), sink = 1; }
KEEP void right(long way) { go_down(way), sink = 2; }
KEEP void go_down(long way) {
  if (way == 1) {
    sink = getppid();
  } else {
    (way & 1 ? right : left)(way >> 1);
  }
}
KEEP void stacks(void) {
  for (long number = 0; number < amount || now() < end_ns; number++)
    go_down(amount + number % amount);
}

// `amount` a second, each with an exec.
KEEP void processes(void) {
  char* arguments[] = {"strain", "nothing", "0", "0", NULL};
  long started = 0;
  for (const long start = now(); now() < end_ns; started++) {
    pid_t child;
    if (posix_spawn(&child, "/proc/self/exe", NULL, NULL, arguments, NULL) != 0) exit(1);
    while (waitpid(-1, NULL, WNOHANG) > 0) continue;
    const long early_ns = start + started * 1000000000 / amount - now();
    if (early_ns > 0) usleep(early_ns / 1000);
  }
  while (wait(NULL) > 0) continue;
  fprintf(stderr, "started %ld\n", started);
}
KEEP void nothing(void) { work(50000); }

KEEP void* work_and_doze(void* unused) {
  while (now() < end_ns) {
    work(50000);
    usleep(100000);
  }
  return unused;
}
KEEP void threads(void) {
  pthread_t* all = calloc(amount, sizeof(*all));
  for (long i = 0; i < amount; i++) {
    if (pthread_create(&all[i], NULL, work_and_doze, NULL) != 0) exit(1);
  }
  for (long i = 0; i < amount; i++) pthread_join(all[i], NULL);
  free(all);
}

KEEP void mappings(void) {
  const int self = open("/proc/self/exe", O_RDONLY);
  for (long i = 0; i < amount; i++) {
    if (mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, self, 0) == MAP_FAILED) exit(1);
    work(10000);
  }
  work(end_ns - now());
}

#define MODE(name) \
  { #name, name }

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    void (*run)(void);
  } modes[] = {MODE(gaps),    MODE(stacks),  MODE(processes),
               MODE(nothing), MODE(threads), MODE(mappings)};
  for (size_t i = 0; argc == 4 && i < sizeof(modes) / sizeof(modes[0]); i++) {
    if (strcmp(argv[1], modes[i].name) != 0) continue;
    amount = strtol(argv[2], NULL, 10);
    end_ns = now() + strtol(argv[3], NULL, 10) * 1000000000;
    modes[i].run();
    return 0;
  }
  return 2;
}
