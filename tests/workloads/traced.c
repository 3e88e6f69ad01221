// Programs whose calls and waits are known: traced MODE AMOUNT. What a mode measures, it prints.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "keep.h"

static volatile long sink;
static long amount;

static long now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

KEEP void busy(long ns) {
  for (const long end = now(CLOCK_THREAD_CPUTIME_ID) + ns; now(CLOCK_THREAD_CPUTIME_ID) < end;) {
    for (int i = 0; i < 5000; i++) sink = i;
  }
}

static void touch(long pages) {
  const long bytes = pages * getpagesize();
  volatile char* memory =
      mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise((void*)memory, bytes, MADV_NOHUGEPAGE);
  for (long offset = 0; offset < bytes; offset += getpagesize()) memory[offset] = 1;
  munmap((void*)memory, bytes);
}

KEEP void ask_parent(void) {
  for (long i = 0; i < amount; i++) sink = getppid();
}

// They have the same depth, so that only the walk of the stack tells them apart.
static long slept[2];
static inline __attribute__((always_inline)) void nap(int which, long us) {
  const long start = now(CLOCK_MONOTONIC);
  usleep(us);
  slept[which] += now(CLOCK_MONOTONIC) - start;
}
KEEP void long_nap(long us) { nap(0, us); }
KEEP void short_nap(long us) { nap(1, us); }

// 0.9 s and 0.3 s, each in `amount` parts.
KEEP void naps(void) {
  for (long i = 0; i < amount; i++) {
    long_nap(900000 / amount);
    short_nap(300000 / amount);
  }
  fprintf(stderr, "slept %ld %ld\n", slept[0], slept[1]);
}

// Each burst of faults comes after the CPU has been idle for long, and is over before its next
// tick.
KEEP void rare_bursts(void) {
  for (long i = 0; i < amount; i++) {
    usleep(330000);
    touch(100);
  }
}

KEEP void for_ever(void) { pause(); }
KEEP void compete(void) { busy(amount * 1000000); }

// One call in ten sleeps, moves to another CPU and takes 40 faults.
KEEP void request(long number) {
  sink = number;
  if (number % 10 != 0) return;
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(number / 10 % 2, &cpus);
  sched_setaffinity(0, sizeof(cpus), &cpus);
  touch(20);
  usleep(20000);
  touch(20);
}
KEEP void requests(void) {
  request(0);
  for (long i = 1; i < amount; i++) request(i);
}

KEEP long descend(long depth) { return depth == 1 ? 1 : sink + descend(depth - 1) + sink; }
KEEP void recursion(void) { descend(amount); }

static jmp_buf way_out;
KEEP void* leave(void* how) {
  if (how == way_out) longjmp(way_out, 1);
  if (how) pthread_exit(0);
  return 0;
}
// `amount` calls return, as many jump out, and in as many the thread dies.
KEEP void escapes(void) {
  for (volatile long i = 0; i < amount; i++) {
    pthread_t thread;
    pthread_create(&thread, 0, leave, &amount);
    pthread_join(thread, 0);
    if (!setjmp(way_out)) leave(way_out);
    leave(0);
  }
}

KEEP void inner(void) { busy(amount * 1000); }
KEEP void outer(void) { inner(); }
KEEP void nested(void) {
  for (const long end = now(CLOCK_THREAD_CPUTIME_ID) + 1000000000;
       now(CLOCK_THREAD_CPUTIME_ID) < end;)
    outer();
}

// Two instructions a turn. The loop must not begin at the entry, where the probe is.
KEEP void turns(long count) {
#ifdef __aarch64__
  asm volatile("nop; 1: subs %0, %0, #1; b.ne 1b" : "+r"(count)::"cc");
#else
  asm volatile("nop; 1: dec %0; jnz 1b" : "+r"(count)::"cc");
#endif
}
KEEP void known_length(void) {
  for (long i = 0; i < amount; i++) turns(2000000 + sink * 0);
}

// Children that each live less than a sample's period, and one that lives longer.
KEEP void faulting_children(void) {
  for (int child = 0; child < 20; child++) {
    const pid_t pid = fork();
    if (pid == 0) {
      for (long done = 0; done < (child == 0 ? amount : 2000); done += 1000) touch(1000);
      _exit(0);
    }
    struct rusage usage;
    wait4(pid, 0, 0, &usage);
    fprintf(stderr, "child %d %ld\n", pid, usage.ru_minflt + usage.ru_majflt);
  }
}

// Two processes hand one CPU back and forth, and only one of them faults.
KEEP void guilty(void) { touch(16); }
KEEP void innocent(void) { busy(50000); }
static void pass_a_byte(int with_work) {
  int there[2];
  int back[2];
  char byte = 0;
  if (pipe(there) || pipe(back)) return;
  const pid_t pid = fork();
  for (long i = 0; i < amount; i++) {
    if (pid != 0 && with_work) guilty();
    if (pid != 0 ? write(there[1], &byte, 1) + read(back[0], &byte, 1) != 2
                 : read(there[0], &byte, 1) != 1)
      return;
    if (pid == 0 && with_work) innocent();
    if (pid == 0 && write(back[1], &byte, 1) != 1) return;
  }
}

KEEP void ping_pong(void) { pass_a_byte(1); }
KEEP void switches(void) { pass_a_byte(0); }

KEEP void allocations(void) {
  static void* volatile block;
  for (long i = 0; i < amount; i++) free(block = malloc(64));
}

// A real-time thread keeps waking on the CPU of another, and both call the same functions.
static volatile int is_over;
KEEP void allocate(long bytes) {
  void* volatile block = malloc(bytes);
  free(block);
  sink = getppid();
}
KEEP void* interrupts(void* unused) {
  pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){1});
  for (long i = 0; i < amount; i++) usleep(300 + i % 100), allocate(1000);
  is_over = 1;
  return unused;
}
KEEP long is_interrupted(void) {
  long calls = 0;
  for (; !is_over; calls++) allocate(10);
  return calls;
}
KEEP void preempts(void) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(sched_getcpu(), &cpus);
  sched_setaffinity(0, sizeof(cpus), &cpus);
  pthread_t thread;
  pthread_create(&thread, 0, interrupts, 0);
  fprintf(stderr, "interrupted %ld\n", is_interrupted());
  pthread_join(thread, 0);
}

#define MODE(name) \
  { #name, name }

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    void (*run)(void);
  } modes[] = {MODE(ask_parent),        MODE(naps),        MODE(for_ever),
               MODE(compete),           MODE(requests),    MODE(recursion),
               MODE(escapes),           MODE(nested),      MODE(known_length),
               MODE(faulting_children), MODE(ping_pong),   MODE(switches),
               MODE(rare_bursts),       MODE(allocations), MODE(preempts)};
  for (size_t i = 0; argc == 3 && i < sizeof(modes) / sizeof(modes[0]); i++) {
    if (strcmp(argv[1], modes[i].name) != 0) continue;
    amount = strtol(argv[2], NULL, 10);
    const long start = now(CLOCK_MONOTONIC);
    modes[i].run();
    fprintf(stderr, "took %ld\n", now(CLOCK_MONOTONIC) - start);
    return 0;
  }
  return 2;
}
