#include <array>
#include <numeric>
#include <random>

#include <gtest/gtest.h>

#include "tests/unit/bpf/sampler.h"

namespace pmuagent {
namespace {

class BpfAccounting : public testing::Test {
 protected:
  static constexpr uint64_t kIdle = 0;
  static constexpr uint64_t kTarget = 1;
  static constexpr uint64_t kOther = 2;

  BpfAccounting() { kernel_.listed_processes = 1 << kTarget; }

  // The task runs until the first evsel has gained `count`, which takes that long.
  bool Overflow(uint64_t pid, uint64_t count, uint64_t period, uint64_t elapsed_ns = 1000,
                bool in_user_mode = true) {
    kernel_.pid = pid;
    kernel_.readings[0] += count;
    kernel_.now_ns += elapsed_ns;
    return fake_overflow(0, period, in_user_mode);
  }

  fake_kernel& kernel_ = *boot_fake_kernel();
  pa_evsel& evsel_ = kernel_.evsels[0];
  pa_counter& counter_ = kernel_.counters[0];
};

TEST_F(BpfAccounting, EachMembersGainGoesToTheTaskThatRan) {
  evsel_ = {.flags = PA_EVSEL_HARDWARE, .member_count = 2, .members = {0, 1}};
  std::mt19937 random(1);
  std::array<std::array<uint64_t, 3>, 2> truth{};
  for (int round = 0; round < 1000; ++round) {
    const uint64_t pid = random() % 3;
    const uint64_t gain = random() % 5000;
    truth[0][pid] += 1000;
    truth[1][pid] += gain;
    kernel_.readings[1] += gain;
    EXPECT_EQ(Overflow(pid, 1000, 1000), pid == kTarget);
  }
  for (const int id : {0, 1}) {
    const pa_counter& counter = kernel_.counters[id];
    EXPECT_EQ((std::array<uint64_t, 3>{counter.idle, counter.attributed, counter.filtered}),
              truth[id]);
  }
}

TEST_F(BpfAccounting, OverflowsThatTheKernelDroppedGoToNoStack) {
  evsel_ = {.flags = PA_EVSEL_HARDWARE, .member_count = 1};
  Overflow(kTarget, 1000, 1000);
  Overflow(kTarget, 4000, 1000);
  EXPECT_EQ(counter_.attributed, 2000);
  EXPECT_EQ(counter_.unsampled, 3000);
  EXPECT_EQ(counter_.dropped, 3000);
}

TEST_F(BpfAccounting, EachFaultHasItsStackWhicheverTwinTheKernelUpdatesFirst) {
  evsel_ = {.flags = PA_EVSEL_SOFTWARE, .member_count = 1};
  std::mt19937 random(1);
  for (int fault = 0; fault < 1000; ++fault) {
    const uint64_t counted_before = random() % 2;
    EXPECT_TRUE(Overflow(kTarget, counted_before, 1));
    kernel_.readings[0] += 1 - counted_before;
  }
  EXPECT_EQ(counter_.attributed, 1000);
  EXPECT_EQ(counter_.unsampled, 0);
}

TEST_F(BpfAccounting, AClocksMissedTicksAreNotChargedToTheNextTask) {
  evsel_ = {
      .flags = PA_EVSEL_CLOCK | PA_EVSEL_READ_AT_TICKS, .member_count = 1, .interval_ns = 1024};
  Overflow(kOther, 1024, 1024);
  Overflow(kTarget, 8192, 1024);
  EXPECT_EQ(counter_.attributed, 1024);
  EXPECT_EQ(counter_.unsampled, 7168);
}

TEST_F(BpfAccounting, AClockOfUserModeFiltersTheTicksInTheKernel) {
  evsel_ = {.flags = PA_EVSEL_CLOCK | PA_EVSEL_EXCLUDE_KERNEL, .member_count = 1};
  EXPECT_FALSE(Overflow(kTarget, 300, 300, 300, false));
  EXPECT_TRUE(Overflow(kTarget, 500, 500, 500, true));
  EXPECT_EQ(counter_.filtered, 300);
  EXPECT_EQ(counter_.attributed, 500);
}

using BpfPacing = BpfAccounting;

// 100 stacks a second are asked for, of an event that comes 50,000 times a second.
TEST_F(BpfPacing, SettlesAtTheWantedRateAndLosesNoCount) {
  evsel_ = {
      .flags = PA_EVSEL_SOFTWARE | PA_EVSEL_PACED, .member_count = 1, .interval_ns = 10'000'000};
  kernel_.now_ns = 10'000'000'000;
  std::array<int, 10> stacks_by_second{};
  for (int count = 0; count < 500'000; ++count)
    stacks_by_second[count / 50'000] += Overflow(kTarget, 1, 1, 20'000) ? 1 : 0;
  EXPECT_LT(stacks_by_second.front(), 1000);
  EXPECT_NEAR(std::accumulate(stacks_by_second.begin() + 5, stacks_by_second.end(), 0), 500, 75);
  EXPECT_EQ(counter_.attributed + counter_.pending, 500'000);
}

TEST_F(BpfPacing, OneHitInNGetsAStackWithoutKeepingStepWithALoop) {
  evsel_ = {.flags = PA_EVSEL_HITS, .member_count = 1, .hits_per_sample = 100};
  std::array<int, 2> stacks_by_place{};
  for (int hit = 0; hit < 100'000; ++hit)
    stacks_by_place[hit % 2] += Overflow(kTarget, 1, 1) ? 1 : 0;
  for (const int stacks : stacks_by_place) EXPECT_NEAR(stacks, 500, 75);
}

TEST_F(BpfPacing, AFloodGetsNoStacksAndWakesTheAgentOnce) {
  evsel_ = {.flags = PA_EVSEL_HARDWARE, .member_count = 1};
  counter_.flood_interval_ns = 1'000'000;
  counter_.flood_allowance = 10;
  kernel_.now_ns = 1'000'000'000;
  int stacks = 0;
  for (int overflow = 0; overflow < 500; ++overflow)
    stacks += Overflow(kTarget, 1000, 1000) ? 1 : 0;
  EXPECT_EQ(stacks, 10);
  EXPECT_EQ(kernel_.alarms, 1);
  EXPECT_EQ(counter_.attributed + counter_.pending, 500'000);
}

}  // namespace
}  // namespace pmuagent
