// Programs that touch known data: data MODE. Every first touch of a page is one fault.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "keep.h"

enum { kPage = 4096, kRounds = 3000 };

_Alignas(kPage) char big_table[600 * kPage];
_Alignas(kPage) char small_table[200 * kPage];
_Alignas(kPage) long counters[kPage / sizeof(long)];

KEEP void touch(volatile char* memory, long pages) {
  for (long page = 0; page < pages; page++) memory[page * kPage] = 1;
}

KEEP void touch_stack(void) {
  char frame[100 * kPage];
  touch(frame, 100);
}

static char* map(long pages, int flags, int file) {
  return mmap(0, pages * kPage, PROT_READ | PROT_WRITE, flags, file, 0);
}

// 600 and 200 pages of two variables, 300 of the heap, 100 of the stack, 400 of an anonymous
// mapping and 50 of a file.
static int places(void) {
  touch(big_table, 600);
  touch(small_table, 200);
  touch(sbrk(300L * kPage), 300);
  touch_stack();
  touch(map(400, MAP_PRIVATE | MAP_ANONYMOUS, -1), 400);
  const int file = memfd_create("ledger", 0);
  if (ftruncate(file, 50L * kPage) != 0) return 1;
  touch(map(50, MAP_SHARED, file), 50);
  return 0;
}

static int print_own_faults(void) {
  struct rusage usage;
  return getrusage(RUSAGE_SELF, &usage) || printf("%ld\n", usage.ru_minflt + usage.ru_majflt) < 0;
}

struct Writer {
  int cpu;
  int index;
};

KEEP void* write_counter(void* argument) {
  const struct Writer* writer = argument;
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(writer->cpu, &cpus);
  sched_setaffinity(0, sizeof(cpus), &cpus);
  for (int i = 0; i < kRounds; i++) {
    ((volatile long*)counters)[writer->index] = i;
    madvise(counters, kPage, MADV_DONTNEED);
  }
  return NULL;
}

// Two threads on CPUs 0 and 1 write the first element of `counters`, and the one at `index`.
static int write_from_two_cpus(int index) {
  struct Writer writers[] = {{0, 0}, {1, index}};
  pthread_t other;
  pthread_create(&other, NULL, write_counter, &writers[1]);
  write_counter(&writers[0]);
  return pthread_join(other, NULL);
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  if (strcmp(argv[1], "places") == 0) return places();
  if (strcmp(argv[1], "nothing") == 0) return 0;
  if (strcmp(argv[1], "own_count") == 0) return places() || print_own_faults();
  if (strcmp(argv[1], "same_word") == 0) return write_from_two_cpus(0);
  if (strcmp(argv[1], "same_line") == 0) return write_from_two_cpus(1);
  if (strcmp(argv[1], "other_line") == 0) return write_from_two_cpus(32);
  return 2;
}
