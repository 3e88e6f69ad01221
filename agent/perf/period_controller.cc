#include "agent/perf/period_controller.h"

#include <algorithm>
#include <cmath>

namespace pmuagent {
namespace {

constexpr double kMeanSeconds = 10;
constexpr double kShortestPeakSeconds = 0.1;
constexpr double kLargestCut = 16;

// At its peak rate a counter may overflow this many times as often as was asked.
constexpr double kBurstFactor = 32;
// Cycles and instructions have no bursts of their own: a low mean is an idle CPU.
constexpr double kBusyFactor = 4;
constexpr double kMostOverflowsInABurst = 10'000;  // A second, unless -F asks for nearly as many.

// What a busy CPU is taken to count in a second, until there is a measurement.
constexpr double kGuessedRate = 1e9;
constexpr double kGuessedRateOfMisses = 1e7;
// Even 100 million events a second, which come without warning, then stay within the kernel's usual
// limit of 100,000 overflows.
constexpr double kShortestPeriod = 1000;

double BurstLimit(const PeriodController::Rates& rates, double factor) {
  const auto frequency = static_cast<double>(rates.frequency);
  const double wanted =
      std::max(2 * frequency, std::min(factor * frequency, kMostOverflowsInABurst));
  return std::max(1.0, std::min(wanted, static_cast<double>(rates.kernel_limit) / 2));
}

bool IsPrime(uint64_t number) {
  for (uint64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return true;
}

}  // namespace

uint64_t PeriodStepOf(const Evsel& evsel) {
  // AMD's core PMU reports no precision of its own, and hands precise events to IBS.
  const bool is_ibs = evsel.pmu->name.starts_with("ibs_") ||
                      (evsel.precise_ip > 0 && evsel.pmu->capabilities.Find("max_precise") == "0");
  return is_ibs ? 16 : 1;
}

PeriodController::PeriodController(const Evsel& evsel, const Rates& rates)
    : runs_with_time_(evsel.meaning == Meaning::kCycles ||
                      evsel.meaning == Meaning::kInstructions || PeriodStepOf(evsel) != 1),
      step_(PeriodStepOf(evsel)) {
  const double guess = evsel.meaning == Meaning::kMisses ? kGuessedRateOfMisses : kGuessedRate;
  SetPeriod(std::max(ShortestPeriod(rates),
                     guess / std::min<double>(rates.frequency, BurstLimit(rates, 1))));
}

FloodLimit PeriodController::FloodLimitAt(const Rates& rates) {
  // A short burst does no harm, until the kernel throttles it at its usual 400 overflows in a tick.
  return {static_cast<uint64_t>(std::llround(1.5 * BurstLimit(rates, kBurstFactor))),
          std::clamp<uint64_t>(4 * rates.frequency, 128, 256)};
}

double PeriodController::ShortestPeriod(const Rates& rates) const {
  if (!runs_with_time_)
    return std::max(kShortestPeriod, peak_rate_ / BurstLimit(rates, kBurstFactor));
  // An idle CPU can be busy at any moment.
  const double if_busy =
      kGuessedRate / std::max(kMostOverflowsInABurst, BurstLimit(rates, kBusyFactor));
  return std::max({kShortestPeriod, if_busy, peak_rate_ / BurstLimit(rates, kBusyFactor)});
}

// The period is a prime number of steps, so that samples do not fall into step with a loop.
bool PeriodController::SetPeriod(double wanted) {
  auto steps = static_cast<uint64_t>(std::ceil(wanted / static_cast<double>(step_)));
  while (!IsPrime(steps)) ++steps;
  count_since_change_ = 0;
  return std::exchange(period_, steps * step_) != steps * step_;
}

bool PeriodController::Observe(uint64_t count, uint64_t elapsed_ns, const Rates& rates) {
  if (elapsed_ns == 0) return false;
  const double seconds = static_cast<double>(elapsed_ns) / 1e9;
  const auto counted = static_cast<double>(count);
  const double fading = std::exp(-seconds / kMeanSeconds);
  recent_count_ = recent_count_ * fading + counted;
  recent_seconds_ = recent_seconds_ * fading + seconds;
  peak_rate_ = std::max(counted / std::max(seconds, kShortestPeakSeconds), peak_rate_ * fading);
  count_since_change_ += counted;

  const auto period = static_cast<double>(period_);
  const double mean_rate = recent_count_ / recent_seconds_;
  const double wanted = std::max({mean_rate / static_cast<double>(rates.frequency),
                                  ShortestPeriod(rates), period / kLargestCut});
  // A change abandons the period in progress, which is then unsampled. So a small change has to
  // wait until that is a small part of what was sampled.
  constexpr double kPeriodsBeforeASmallChange = 200;
  const double tolerance = count_since_change_ > kPeriodsBeforeASmallChange * period ? 1.1 : 1.5;
  return (wanted > period * tolerance || period > wanted * tolerance) && SetPeriod(wanted);
}

bool PeriodController::ObserveFlood(uint64_t rate, const Rates& rates) {
  peak_rate_ = std::max(peak_rate_, static_cast<double>(rate));
  const double shortest = ShortestPeriod(rates);
  return shortest > static_cast<double>(period_) && SetPeriod(shortest);
}

}  // namespace pmuagent
