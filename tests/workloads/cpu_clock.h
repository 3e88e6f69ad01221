// For how long the calling thread has been on a CPU since its first call, as perf's cpu-clock
// counts it. In a virtual machine that includes the time which the hypervisor has stolen, often a
// third. The thread's CPU time leaves that out, so work that was measured by it would seem to take
// longer.
#pragma once

#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static inline __attribute__((always_inline)) int64_t cpu_clock_ns(void) {
  static __thread pid_t owner;  // A child of fork needs a counter of its own.
  static __thread int counter;
  if (owner != getpid()) {
    owner = getpid();
    // A perf_event_attr for cpu-clock with exclude_kernel, which needs no privilege and which a
    // clock ignores. musl has no header for it.
    static uint64_t attr[8] = {1 | (uint64_t)sizeof(attr) << 32, [5] = 1 << 5};
    // NOLINTNEXTLINE(bugprone-signal-handler): A bare system call is safe in a handler.
    counter = (int)syscall(SYS_perf_event_open, attr, 0, -1, -1, 1 << 3);
  }
  int64_t ns = 0;
  if (read(counter, &ns, sizeof(ns)) == sizeof(ns)) return ns;
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * (int64_t)1000000000 + time.tv_nsec;
}
