// A real-time thread makes 500 calls, and on some kernels each preempts another thread in BPF.
#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

constexpr double kInterruptingCalls = 500;

double InterruptedCalls(const Result& result) {
  return NumbersAfter("interrupted", result).at(0)[0];
}

TEST(Preempted, CallsAreAllMeasured) {
  const Result result =
      Shell("pmuagent trace --format json traced:allocate -e faults -- traced preempts 500");
  const json function = json::parse(result.out)["functions"][0];
  EXPECT_EQ(function["calls"], InterruptedCalls(result) + kInterruptingCalls);
  EXPECT_EQ(function["unfinished"], 0);
}

TEST(Preempted, AllocationsKeepTheirSizesAndStacks) {
  const Recording run = Record("--allocations -e cpu-clock -- traced preempts 500");
  EXPECT_EQ(run.WholeWith("allocated", ";is_interrupted;"), 10 * InterruptedCalls(run.result));
  EXPECT_EQ(run.WholeWith("allocated", ";interrupts;"), 1000 * kInterruptingCalls);
}

TEST(Preempted, UprobeHitsKeepTheirStacks) {
  const std::string event = "uprobe:traced:allocate";
  const Recording run = Record("-e " + event + " -- traced preempts 500");
  EXPECT_EQ(run.Book(event, "attributed"), InterruptedCalls(run.result) + kInterruptingCalls);
  EXPECT_EQ(run.WholeWith(event, ";interrupts;"), kInterruptingCalls);
}

// A deputy cannot tell that a program is preempted in its first or last few instructions.
TEST(Preempted, SystemCallsOfTheOtherThreadHaveTheirStacks) {
  const std::string event = "syscalls:sys_enter_getppid";
  const Recording run = Record("-e " + event + " -- traced preempts 500");
  // Elsewhere the total includes the calls of other programs on the host.
  if (InGuest()) {
    EXPECT_EQ(run.Book(event, "total"), InterruptedCalls(run.result) + kInterruptingCalls);
  }
  const auto nearly_all = [](double calls) {
    return testing::AllOf(testing::Ge(0.97 * calls), testing::Le(calls));
  };
  EXPECT_THAT(run.WholeWith(event, ";is_interrupted;"), nearly_all(InterruptedCalls(run.result)));
  EXPECT_THAT(run.WholeWith(event, ";interrupts;"), nearly_all(kInterruptingCalls));
}

}  // namespace
}  // namespace pmuagent::live
