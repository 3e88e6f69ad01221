#include "agent/collect/perf/period_controller.h"

#include <random>

#include <gmock/gmock.h>

#include "agent/plan/events/planner.h"
#include "tests/unit/collect/perf/throttling_kernel.h"
#include "tests/unit/plan/events/described_machines.h"

namespace pmuagent {
namespace {

class Periods : public testing::Test {
 protected:
  Evsel EvselOf(const std::string& spec) const {
    return ResolveSpec(*machine_, spec).value().at(0);
  }

  double Between(double least, double most) {
    return least * std::pow(most / least, std::uniform_real_distribution<>()(random_));
  }
  template <typename Value>
  Value OneOf(std::initializer_list<Value> values) {
    return values.begin()[random_() % values.size()];
  }

  ThrottlingKernel::Host RandomHost() {
    return {.tick_ns = OneOf<uint64_t>({1'000'000, 3'333'333, 4'000'000, 10'000'000}),
            .limit = OneOf<uint64_t>({100'000, 100'000, 25'000, 8000, 4000, 3000}),
            .handler_ns = Between(2e3, 60e3),
            .agent_latency_ns = Between(30e3, 1e6),
            .stops_whole_groups = OneOf({false, true})};
  }

  // Of cycles, instructions, slots and cache-misses, up to the most that Ice Lake can do.
  std::vector<double> RandomRates(double hz) {
    const bool is_extreme = random_() % 4 == 0;
    return {hz, hz * (is_extreme ? 5 : Between(0.2, 5)), 5 * hz,
            is_extreme ? 5e8 : Between(1e3, 5e8)};
  }

  static void ExpectBooksToBalance(const ThrottlingKernel::Counter& counter) {
    const pa_counter& books = counter.books;
    EXPECT_EQ(books.last, books.attributed + books.pending + books.unsampled);
    EXPECT_LE(books.last, counter.count + 1);
    EXPECT_EQ(books.dropped, 0);
  }

  const DescribedMachine machine_{"icelake-server"};
  const std::vector<Evsel> evsels_ = {EvselOf("cycles"), EvselOf("instructions"), EvselOf("slots"),
                                      EvselOf("cache-misses")};
  std::mt19937 random_{1U + GTEST_FLAG_GET(random_seed)};  // It is 0 unless it is given.
};

TEST_F(Periods, NoLoadIsThrottledAtAnyTickRateOrLimit) {
  int rounds_with_a_falling_limit = 0;
  for (int round = 0; round < 120; ++round) {
    const ThrottlingKernel::Host host = RandomHost();
    const auto frequency = OneOf<uint64_t>({19, 99, 1999});
    const double hz = Between(1.5e9, 4e9);
    const double longest_idle_ns = OneOf({1.0, 1e8, 2e9});
    SCOPED_TRACE(testing::Message() << "round " << round << ": " << frequency << " Hz, limit "
                                    << host.limit << ", tick " << host.tick_ns << ", handler "
                                    << host.handler_ns << ", latency " << host.agent_latency_ns);
    ThrottlingKernel kernel(host, evsels_, frequency);
    kernel.Run({Between(1e6, 20e9)});
    for (double busy_ns = 0; busy_ns < 3e9;) {
      // Each wake lasts for a tick at least.
      const double ns = Between(host.tick_ns, 1e9);
      kernel.Run({ns, RandomRates(hz)});
      kernel.Run({Between(1, longest_idle_ns)});
      busy_ns += ns;
    }
    EXPECT_EQ(kernel.throttles(), 0);
    rounds_with_a_falling_limit += kernel.limit() < host.limit ? 1 : 0;
    for (const ThrottlingKernel::Counter& counter : kernel.counters()) {
      ExpectBooksToBalance(counter);
      EXPECT_NEAR(counter.count / counter.all_truth(), 1, 1e-9);
    }
  }
  EXPECT_GT(rounds_with_a_falling_limit, 30);
}

TEST_F(Periods, AWakingCpuHasItsTotalsAndItsIpc) {
  for (int round = 0; round < 60; ++round) {
    SCOPED_TRACE(round);
    ThrottlingKernel kernel(RandomHost(), {evsels_[0], evsels_[1]},
                            OneOf<uint64_t>({19, 99, 1999}));
    const double hz = Between(2e9, 4e9);
    for (int wake = 0; wake < 60; ++wake) {
      kernel.Run({490e6});
      kernel.Run({10e6, {hz, 2.4 * hz}});
    }
    EXPECT_EQ(kernel.throttles(), 0);
    for (const ThrottlingKernel::Counter& counter : kernel.counters())
      EXPECT_NEAR(counter.all_attributed() / counter.all_truth(), 1, 0.03);
  }
}

// The kernel throttles such a CPU at any period, since no tick resets its count of overflows.
TEST_F(Periods, ACpuThatWakesBetweenTicksLosesLittleToThrottles) {
  uint64_t throttles = 0;
  for (int round = 0; round < 40; ++round) {
    SCOPED_TRACE(round);
    const ThrottlingKernel::Host host = RandomHost();
    ThrottlingKernel kernel(host, {evsels_[0], evsels_[1]}, OneOf<uint64_t>({19, 99, 1999}));
    const double wake_ns = Between(0.05, 0.5) * static_cast<double>(host.tick_ns);
    const double cycle_ns = 5.0 * static_cast<double>(host.tick_ns);
    for (double start_ns = 1000; start_ns < 30e9; start_ns += cycle_ns) {
      kernel.Run({start_ns - 1e9 * kernel.seconds()});
      kernel.Run({wake_ns, {3e9, 7.2e9}});
    }
    throttles += kernel.throttles();
    for (const ThrottlingKernel::Counter& counter : kernel.counters()) {
      ExpectBooksToBalance(counter);
      EXPECT_NEAR(counter.count / counter.all_truth(), 1, 0.03);
    }
  }
  EXPECT_GT(throttles, 100);
}

TEST_F(Periods, ALimitThatIsCutAtOnceCostsAFewThrottles) {
  for (const uint64_t limit : {2000, 1000, 500}) {
    ThrottlingKernel kernel({}, evsels_, 1999);
    kernel.Run({2e9, {4e9, 2e10, 2e10, 5e8}});
    kernel.SetLimit(limit);
    kernel.Run({2e9, {4e9, 2e10, 2e10, 5e8}});
    EXPECT_LE(kernel.throttles(), evsels_.size()) << limit;
  }
}

TEST_F(Periods, AnEventThatIsFasterThanWasThoughtIsSoonSafe) {
  ThrottlingKernel kernel({.limit = 4000}, {evsels_[3]}, 99);
  for (int burst = 0; burst < 100; ++burst) {
    kernel.Run({1e9});
    kernel.Run({10e6, {1e10}});
  }
  EXPECT_LT(kernel.throttles(), 10);
}

TEST_F(Periods, BurstsOfAnyLengthAndRateKeepTheirShares) {
  for (int round = 0; round < 40; ++round) {
    const uint64_t frequency = round % 2 == 0 ? 19 : 99;
    const double calm_rate = Between(5e5, 5e6);
    const double cycle_ns = Between(10e6, 5e9);
    SCOPED_TRACE(testing::Message() << frequency << " Hz, " << calm_rate << ", " << cycle_ns);
    ThrottlingKernel kernel({}, {evsels_[3]}, frequency);
    while (kernel.seconds() < 60) {
      kernel.Run({0.9 * cycle_ns, {calm_rate}, 0});
      kernel.Run({0.1 * cycle_ns, {100 * calm_rate}, 1});
    }
    const ThrottlingKernel::Counter& counter = kernel.counters()[0];
    EXPECT_NEAR(counter.attributed[0] / counter.all_attributed(),
                counter.truth[0] / counter.all_truth(), 0.04);
    EXPECT_NEAR(counter.all_attributed() / counter.all_truth(), 1, 0.03);
    EXPECT_THAT(counter.samples / kernel.seconds() / frequency,
                testing::AllOf(testing::Ge(0.5), testing::Le(2)));
  }
}

// With a period that never moved, every sample would be in one of the two functions.
TEST_F(Periods, ALoadDoesNotStayInStepWithTheSamples) {
  for (int round = 0; round < 5; ++round) {
    const double rate = Between(1e7, 1e8);
    ThrottlingKernel kernel({}, {evsels_[3]}, 19);
    kernel.Run({5e9, {rate}});
    const double cycle_ns =
        1e9 * static_cast<double>(kernel.counters()[0].controller.period()) / rate;
    while (kernel.seconds() < 3600) {
      kernel.Run({0.7 * cycle_ns, {rate}, 0});
      kernel.Run({0.3 * cycle_ns, {rate}, 1});
    }
    const ThrottlingKernel::Counter& counter = kernel.counters()[0];
    EXPECT_NEAR(counter.attributed[1] / counter.all_attributed(), 0.3, 0.04) << rate;
  }
}

TEST_F(Periods, AFloodLengthensThePeriodAtOnce) {
  const Pace pace{19};
  PeriodController controller(evsels_[3], pace);
  for (int second = 0; second < 5; ++second) controller.Observe(100, kNsPerSecond, pace);
  EXPECT_TRUE(controller.KeepSafe(pace, 500'000'000));
  EXPECT_LE(500'000'000 / controller.period(), PeriodController::FloodLimitAt(pace).per_second);
}

TEST_F(Periods, IbsGetsMultiplesOf16) {
  const Pmu ibs{.name = "ibs_op"};
  PeriodController controller({.pmu = &ibs}, {997});
  for (uint64_t rate = 1'000'003; rate < 10'000'000'000; rate *= 3) {
    controller.Observe(rate, kNsPerSecond, {997});
    EXPECT_EQ(controller.period() % 16, 0);
  }
}

}  // namespace
}  // namespace pmuagent
