// The programs with known answers that `pmuagent selftest` profiles. A Trial runs one of them in a
// child of the agent. The functions whose names begin with `selftest_` are those that checks look
// for.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace pmuagent::selftest {

// What a workload has measured of itself. It lies in memory that the child shares with the agent.
struct Truth {
  std::array<uint64_t, 2> turns{};  // Of the loops in the workload's two functions.
  std::array<uint64_t, 2> cpu_ns{};
  uint64_t all_cpu_ns = 0;
  uint32_t gap_count = 0;
  std::array<uint32_t, 1 << 15> gaps_ns{};
};
using Workload = void (*)(Truth&);

inline constexpr uint64_t kInstructionsInATurn = 2;  // One of them is a branch.
inline constexpr uint64_t kTouchedPages = 4000;
inline constexpr size_t kDepth = 30;

// selftest_shorter and selftest_longer take a quarter and three quarters of two seconds.
void UnequalLoops(Truth& truth);
// selftest_shorter runs a little between sleeps, and selftest_longer in bursts.
void Bursts(Truth& truth);
// After a sleep, it works for 10 ms in every 100.
void Waking(Truth& truth);
// selftest_touch takes a page fault on each of kTouchedPages.
void PageFaults(Truth& truth);
// selftest_missing and selftest_hitting take equal times.
void CacheMisses(Truth& truth);
// Likewise selftest_unpredictable and selftest_predictable.
void BranchMisses(Truth& truth);
// Below kDepth calls of selftest_descend, half in user mode and half in system calls.
void DeepStack(Truth& truth);
// At that depth it watches the clock, and notes each gap.
void WatchForGaps(Truth& truth);
// selftest_long_loop has many instructions and one branch.
void LongLoop(Truth& truth);

}  // namespace pmuagent::selftest

extern "C" {
// Runs that many turns.
void selftest_shorter(uint64_t turns);
// The branch of selftest_long_loop, with the instruction that a CPU may fuse it with.
extern const char selftest_branch_start[];
extern const char selftest_branch_end[];
}
