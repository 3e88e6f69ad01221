// suspect MODE AMOUNT: programs with one known problem each, for the tests of an investigation.
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include "cpu_clock.h"
#include "keep.h"

static long amount;
static volatile long sink;
static void* volatile block;

static inline __attribute__((always_inline)) void spin_for(long ms) {
  for (const int64_t end = cpu_clock_ns() + ms * 1000000; cpu_clock_ns() < end;) {
    for (int step = 0; step < 50000; step++) sink = step;
  }
}

KEEP void steady(long ms) { spin_for(ms); }
KEEP void hiccup(void) { spin_for(300); }
KEEP void doze(void) { sink = usleep(300000); }

// Three steady parts of `amount` ms, with 300 ms of other work and 300 ms of sleep between them.
KEEP void stalls(void) {
  steady(amount);
  hiccup();
  steady(amount);
  doze();
  steady(amount);
}

KEEP void shared(void) { sink = getppid(); }
KEEP void often(void) {
  for (long call = 0; call < 3 * amount; call++) shared();
}
KEEP void seldom(void) {
  for (long call = 0; call < amount; call++) shared();
}
KEEP void calls(void) { often(), seldom(), sink = 0; }

// 300 ms, and `amount` ms more.
KEEP void regressing(void) { spin_for(amount); }
KEEP void works(void) { steady(300), regressing(), sink = 0; }

// Each asks for `amount` times 1,000 bytes.
KEEP void leaks(void) {
  for (long call = 0; call < amount; call++) block = malloc(1000);
}
KEEP void churns(void) {
  for (long call = 0; call < amount; call++)
    free(block = malloc(500)), free(block = calloc(5, 100));
}
KEEP void zeroes(void) { block = calloc(amount, 1000); }
KEEP void aligns(void) { sink = posix_memalign((void**)&block, 4096, amount * 1000); }
KEEP void grows(void) {
  block = NULL;
  block = realloc(block, amount * 250);
  block = realloc(block, amount * 750);
}
// The block that `grows` has made stays.
KEEP void fails(void) { sink = realloc(block, (size_t)amount << 48) != NULL; }
KEEP void allocates(void) { zeroes(), aligns(), grows(), fails(), leaks(), churns(), sink = 0; }

// The probes have to be attached again, which is slow in an emulated guest.
static void wait_for_probes(void) { sleep(getenv("PMUAGENT_GUEST") ? 6 : 2); }

// It leaks `amount` times 100 bytes between much larger blocks, after its main thread has ended.
KEEP void* drips(void* unused) {
  wait_for_probes();
  for (long call = 0; call < amount; call++) free(block = malloc(100000)), block = malloc(100);
  return unused;
}
KEEP void outlives(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, drips, NULL);
  pthread_exit(NULL);
}
KEEP void execs(void) {
  block = malloc(50000000);
  sink = execl("/proc/self/exe", "suspect", "outlives", "5000", NULL);
}
KEEP void leaks_late(void) { wait_for_probes(), block = malloc(amount); }
KEEP void* replaces_program(void* unused) {
  sink = execl("/proc/self/exe", "suspect", "leaks_late", "3000000", NULL);
  return unused;
}
KEEP void execs_in_thread(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, replaces_program, NULL);
  pause();
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t is_held;
static sem_t has_waited;

KEEP void hold_the_lock(void) {
  pthread_mutex_lock(&lock);
  sem_post(&is_held);
  usleep(100000);
  sink = pthread_mutex_unlock(&lock);
}
KEEP void need_the_lock(void) {
  pthread_mutex_lock(&lock);
  sink = pthread_mutex_unlock(&lock);
}
KEEP void* holder(void* unused) {
  pthread_setname_np(pthread_self(), "holder");
  for (long round = 0; round < amount; round++) hold_the_lock(), sem_wait(&has_waited);
  return unused;
}
// It waits `amount` times 100 ms for a lock.
KEEP void contends(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, holder, NULL);
  for (long round = 0; round < amount; round++)
    sem_wait(&is_held), need_the_lock(), sem_post(&has_waited);
  sink = pthread_join(thread, NULL);
}

int main(int argc, char** argv) {
#define MODE(name) \
  if (argc == 3 && strcmp(argv[1], #name) == 0) return name(), 0;
  if (argc == 3) amount = strtol(argv[2], NULL, 10);
  sem_init(&is_held, 0, 0);
  sem_init(&has_waited, 0, 0);
  MODE(stalls)
  MODE(calls)
  MODE(works)
  MODE(allocates)
  MODE(outlives)
  MODE(execs)
  MODE(leaks_late)
  MODE(execs_in_thread)
  MODE(contends)
  return 2;
}
