#include "agent/collect/selftest/workloads.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "agent/base/clock.h"

// Each of these stays one function of its own, however like another it is.
#ifdef __clang__
#define NAMED_IN_PROFILES extern "C" __attribute__((noinline))
#else
#define NAMED_IN_PROFILES extern "C" __attribute__((noipa))
#endif
#define IN_THE_CALLER inline __attribute__((always_inline))

#ifdef __aarch64__
#define END_OF_TURN "subs %0, %0, #1; b.ne 1b"
#define FLUSH_LINE "dc civac, %0; dsb ish"
#else
#define END_OF_TURN "dec %0; jnz 1b"
#define FLUSH_LINE "clflush (%0); mfence"
#endif

namespace pmuagent::selftest {
namespace {

using Loop = void (*)(uint64_t turns);

constexpr uint64_t kTurnsBetweenLooks = 100'000;

uint64_t CpuNs() { return ReadClockNs(CLOCK_THREAD_CPUTIME_ID); }

// `which` is the function's place in the truth.
void RunFor(uint64_t milliseconds, Loop loop, uint64_t turns, size_t which, Truth& truth) {
  const uint64_t start = CpuNs();
  uint64_t now = start;
  for (; now - start < milliseconds * kNsPerMs; now = CpuNs()) {
    loop(turns);
    truth.turns[which] += turns;
  }
  truth.cpu_ns[which] += now - start;
}

void TakeEqualTimes(Loop first, Loop second, uint64_t turns, Truth& truth) {
  for (int round = 0; round < 10; ++round) {
    RunFor(50, first, turns, 0, truth);
    RunFor(50, second, turns, 1, truth);
  }
}

// A line that has been flushed misses every cache, however large.
IN_THE_CALLER void Load(uint64_t turns, bool flushes) {
  alignas(128) static volatile char line[128];
  for (; turns > 0; --turns) {
    if (flushes) asm volatile(FLUSH_LINE : : "r"(line) : "memory");
    line[1] = line[0];
  }
}

// The state is that of a xorshift generator, whose bits no predictor learns.
IN_THE_CALLER void Branch(uint64_t turns, uint64_t mask) {
  static uint64_t state = 1;
  asm volatile("" : "+r"(mask));
  for (; turns > 0; --turns) {
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    if ((state & mask) != 0) asm volatile("nop");
  }
}

void CallTheKernel(uint64_t turns) {
  for (; turns > 0; --turns) syscall(SYS_getppid);
}

void NoteGaps(Truth& truth) {
  constexpr uint64_t kShortestGapNs = 1000;
  const uint64_t end = CpuNs() + kNsPerSecond;
  while (CpuNs() < end) {
    uint64_t before = MonotonicNs();
    for (int look = 0; look < 10'000; ++look) {
      const uint64_t now = MonotonicNs();
      if (now - before > kShortestGapNs && truth.gap_count < truth.gaps_ns.size())
        truth.gaps_ns[truth.gap_count++] = std::min<uint64_t>(now - before, UINT32_MAX);
      before = now;
    }
  }
}

}  // namespace

NAMED_IN_PROFILES void selftest_shorter(uint64_t turns) {
  asm volatile("1: " END_OF_TURN : "+r"(turns) : : "cc");
}
NAMED_IN_PROFILES void selftest_longer(uint64_t turns) {
  asm volatile("1: " END_OF_TURN : "+r"(turns) : : "cc");
}
// The sleep is inside it, so that an interrupt which comes late still finds it on the stack.
NAMED_IN_PROFILES void selftest_calm(uint64_t turns, useconds_t sleep_us) {
  asm volatile("1: " END_OF_TURN : "+r"(turns) : : "cc");
  usleep(sleep_us);
  asm volatile("");  // This keeps the call from becoming a jump.
}
NAMED_IN_PROFILES void selftest_long_loop(uint64_t turns) {
  asm volatile(
      "1: .rept 62; nop; .endr; .globl selftest_branch_start, selftest_branch_end;"
      "selftest_branch_start: " END_OF_TURN "; selftest_branch_end:"
      : "+r"(turns)
      :
      : "cc");
}
NAMED_IN_PROFILES void selftest_missing(uint64_t turns) { Load(turns, true); }
NAMED_IN_PROFILES void selftest_hitting(uint64_t turns) { Load(turns, false); }
NAMED_IN_PROFILES void selftest_unpredictable(uint64_t turns) { Branch(turns, 1 << 20); }
NAMED_IN_PROFILES void selftest_predictable(uint64_t turns) { Branch(turns, 0); }

NAMED_IN_PROFILES void selftest_touch(volatile char* pages, size_t page_bytes) {
  for (size_t page = 0; page < kTouchedPages; ++page) pages[page * page_bytes] = 1;
}

NAMED_IN_PROFILES void selftest_descend(size_t depth, Workload at_the_bottom, Truth& truth) {
  depth > 1 ? selftest_descend(depth - 1, at_the_bottom, truth) : at_the_bottom(truth);
  asm volatile("");  // The call must not become a jump.
}

// An interrupt that comes late tends to land on the next look at the clock, in neither loop. So
// only the first round looks often, to learn how many turns take its time.
void UnequalLoops(Truth& truth) {
  RunFor(50, selftest_shorter, 10 * kTurnsBetweenLooks, 0, truth);
  const uint64_t turns = truth.turns[0];
  for (int round = 0; round < 10; ++round) {
    if (round > 0) RunFor(1, selftest_shorter, turns, 0, truth);
    RunFor(1, selftest_longer, 3 * turns, 1, truth);
  }
}

void Bursts(Truth& truth) {
  std::minstd_rand random;  // Even pauses could keep step with the period.
  for (int burst = 0; burst < 6; ++burst) {
    const uint64_t before = truth.turns[1];
    RunFor(50, selftest_longer, kTurnsBetweenLooks, 1, truth);
    // The sleeps are few, since a PMU that counts the kernel too adds their cost to the calm's.
    const uint64_t turns = (truth.turns[1] - before) / 200 + 1;
    for (int pause = 0; pause < 20; ++pause) {
      selftest_calm(turns, 17'500 + random() % 10'000);
      truth.turns[0] += turns;
    }
  }
}

void Waking(Truth& truth) {
  usleep(500'000);
  for (int wake = 0; wake < 25; ++wake) {
    RunFor(10, selftest_shorter, kTurnsBetweenLooks, 0, truth);
    usleep(90'000);
  }
}

void PageFaults(Truth& /*truth*/) {
  const size_t bytes = kTouchedPages * getpagesize();
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(pages, bytes, MADV_NOHUGEPAGE);
  selftest_touch(static_cast<char*>(pages), getpagesize());
}

void CacheMisses(Truth& truth) {
  TakeEqualTimes(selftest_missing, selftest_hitting, 20'000, truth);
}

void BranchMisses(Truth& truth) {
  TakeEqualTimes(selftest_unpredictable, selftest_predictable, kTurnsBetweenLooks, truth);
}

void DeepStack(Truth& truth) {
  selftest_descend(
      kDepth, [](Truth& truth) { TakeEqualTimes(selftest_shorter, CallTheKernel, 2000, truth); },
      truth);
}

void WatchForGaps(Truth& truth) { selftest_descend(kDepth, NoteGaps, truth); }

void LongLoop(Truth& truth) { RunFor(500, selftest_long_loop, kTurnsBetweenLooks, 0, truth); }

}  // namespace pmuagent::selftest
