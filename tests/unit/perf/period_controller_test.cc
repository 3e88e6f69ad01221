#include "agent/perf/period_controller.h"

#include <random>

#include <gmock/gmock.h>

#include "agent/base/clock.h"

namespace pmuagent {
namespace {

struct Outcome {
  double samples_a_second = 0;
  double calm_share = 0;
  double true_calm_share = 0;
  double unsampled_share = 0;
};

const Pmu kCorePmu{.name = "cpu", .kind = PmuKind::kCore};

// A minute of a counter, a millisecond at a time, whose rate is a hundred times higher in the last
// tenth of each cycle. A change of period abandons the one in progress, as the kernel does.
Outcome Simulate(uint64_t frequency, uint64_t calm_per_ms, uint64_t cycle_ms) {
  const PeriodController::Rates rates{frequency, 100'000};
  PeriodController controller({.pmu = &kCorePmu, .meaning = Meaning::kMisses}, rates);
  std::array<double, 2> truth{};
  std::array<double, 2> attributed{};
  uint64_t samples = 0;
  uint64_t in_period = 0;
  uint64_t since_look = 0;
  for (uint64_t ms = 1, last_look = 0, next_look = 2; ms <= 60'000; ++ms) {
    const bool bursts = ms % cycle_ms >= cycle_ms * 9 / 10;
    const uint64_t count = calm_per_ms * (bursts ? 100 : 1);
    truth[bursts] += count;
    since_look += count;
    in_period += count;
    samples += in_period / controller.period();
    attributed[bursts] += in_period - in_period % controller.period();
    in_period %= controller.period();
    if (ms != next_look) continue;
    if (controller.Observe(std::exchange(since_look, 0), (ms - last_look) * kNsPerMs, rates))
      in_period = 0;
    last_look = ms;
    next_look += std::clamp<uint64_t>(ms / 2, 2, 1000);
  }
  const double all = truth[0] + truth[1];
  return {samples / 60.0, attributed[0] / (attributed[0] + attributed[1]), truth[0] / all,
          1 - (attributed[0] + attributed[1]) / all};
}

TEST(PeriodController, BurstsOfAnyLengthAndRateKeepTheirShares) {
  std::mt19937 random(1);
  for (int round = 0; round < 40; ++round) {
    const uint64_t frequency = round % 2 == 0 ? 19 : 99;
    const uint64_t calm_per_ms = uint64_t{20} << random() % 12;
    const uint64_t cycle_ms = 10 + random() % 5000;
    SCOPED_TRACE(testing::Message() << frequency << " Hz, " << calm_per_ms << ", " << cycle_ms);
    const Outcome outcome = Simulate(frequency, calm_per_ms, cycle_ms);
    EXPECT_NEAR(outcome.calm_share, outcome.true_calm_share, 0.04);
    EXPECT_LE(outcome.unsampled_share, 0.03);
    EXPECT_GE(outcome.samples_a_second, 0.5 * frequency);
    EXPECT_LE(outcome.samples_a_second, 2.0 * frequency);
  }
}

TEST(PeriodController, AFloodLengthensThePeriodAtOnceAndTheKernelsLimitHolds) {
  PeriodController::Rates rates{99, 100'000};
  PeriodController controller({.pmu = &kCorePmu, .meaning = Meaning::kMisses}, rates);
  for (int second = 0; second < 5; ++second) controller.Observe(100, kNsPerSecond, rates);
  EXPECT_GE(controller.period(), 1000);
  EXPECT_TRUE(controller.ObserveFlood(500'000'000, rates));
  EXPECT_LE(500'000'000 / controller.period(), PeriodController::FloodLimitAt(rates).per_second);

  rates = {4000, 1000};
  for (int second = 0; second < 5; ++second) controller.Observe(500'000'000, kNsPerSecond, rates);
  EXPECT_LT(500'000'000 / controller.period(), 1000);
}

TEST(PeriodController, IbsGetsMultiplesOf16) {
  const Pmu ibs{.name = "ibs_op"};
  PeriodController controller({.pmu = &ibs}, {997, 100'000});
  for (uint64_t rate = 1'000'003; rate < 10'000'000'000; rate *= 3) {
    controller.Observe(rate, kNsPerSecond, {997, 100'000});
    EXPECT_EQ(controller.period() % 16, 0);
  }
}

}  // namespace
}  // namespace pmuagent
