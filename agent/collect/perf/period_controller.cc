#include "agent/collect/perf/period_controller.h"

#include <algorithm>
#include <cmath>

namespace pmuagent {
namespace {

constexpr double kMeanSeconds = 10;
constexpr double kFastestRateSeconds = 3600;
constexpr double kShortestPeakSeconds = 0.1;
constexpr double kLargestCut = 16;

// At its peak rate a counter may overflow this many times as often as was asked.
constexpr double kBurstFactor = 32;
// Cycles and instructions have no bursts of their own: a low mean is an idle CPU.
constexpr double kBusyFactor = 4;
constexpr double kMostOverflowsInABurst = 10'000;  // A second, unless -F asks for nearly as many.

// A second, on a CPU that has just woken, and at an event's fastest rate until the limit has
// settled. The limit stays above twice this while an interrupt takes less than 50 microseconds.
constexpr double kCautiousOverflows = 2000;

double BurstLimit(const Pace& pace, double factor) {
  const auto frequency = static_cast<double>(pace.frequency);
  return std::min(std::max(2 * frequency, std::min(factor * frequency, kMostOverflowsInABurst)),
                  pace.limit.SafeRate());
}

bool IsPrime(uint64_t number) {
  for (uint64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return true;
}

}  // namespace

uint64_t PeriodStepOf(const Evsel& evsel) { return evsel.IsSampledByIbs() ? 16 : 1; }

PeriodController::PeriodController(const Evsel& evsel, const Pace& pace)
    : runs_with_time_(evsel.meaning == Meaning::kCycles ||
                      evsel.meaning == Meaning::kInstructions || evsel.IsSampledByIbs()),
      step_(PeriodStepOf(evsel)),
      rates_(evsel.rates),
      fastest_rate_(rates_.fastest),
      random_(evsel.id + 1) {
  SetPeriod(std::max(ShortestPeriod(pace), rates_.usual / static_cast<double>(pace.frequency)));
}

FloodLimit PeriodController::FloodLimitAt(const Pace& pace) {
  // A short burst costs little.
  return {static_cast<uint64_t>(std::llround(1.5 * BurstLimit(pace, kBurstFactor))),
          std::clamp<uint64_t>(4 * pace.frequency, 128, 256)};
}

double PeriodController::ShortestPeriod(const Pace& pace) const {
  const auto frequency = static_cast<double>(pace.frequency);
  const double at_fastest = pace.limit.is_settled ? std::max(kMostOverflowsInABurst, 2 * frequency)
                                                  : std::max(kCautiousOverflows, frequency);
  return std::max({fastest_rate_ / std::min(at_fastest, pace.limit.SafeRate()),
                   rates_.usual / std::max(kCautiousOverflows, 2 * frequency),
                   peak_rate_ / BurstLimit(pace, runs_with_time_ ? kBusyFactor : kBurstFactor),
                   period_for_throttles_});
}

// The period is a prime number of steps, so that samples do not fall into step with a loop.
bool PeriodController::SetPeriod(double wanted) {
  auto steps = static_cast<uint64_t>(std::ceil(wanted / static_cast<double>(step_)));
  while (!IsPrime(steps)) ++steps;
  count_since_change_ = next_period_ = 0;
  return std::exchange(period_, steps * step_) != steps * step_;
}

bool PeriodController::Observe(uint64_t count, uint64_t elapsed_ns, const Pace& pace) {
  if (elapsed_ns == 0) return false;
  const double seconds = static_cast<double>(elapsed_ns) / 1e9;
  const auto counted = static_cast<double>(count);
  const double fading = std::exp(-seconds / kMeanSeconds);
  recent_count_ = recent_count_ * fading + counted;
  recent_seconds_ = recent_seconds_ * fading + seconds;
  peak_rate_ = std::max(counted / std::max(seconds, kShortestPeakSeconds), peak_rate_ * fading);
  period_for_throttles_ *= fading;
  fastest_rate_ =
      std::max(rates_.fastest, fastest_rate_ * std::exp(-seconds / kFastestRateSeconds));
  count_since_change_ += counted;

  const auto period = static_cast<double>(period_);
  overflows_ += counted / period;
  const double mean_rate = recent_count_ / recent_seconds_;
  const double wanted = std::max({mean_rate / static_cast<double>(pace.frequency),
                                  ShortestPeriod(pace), period / kLargestCut});
  constexpr double kLargeChange = 1.5;
  constexpr double kUrgentChange = 4;
  const double change = std::max(wanted / period, period / wanted);
  if (change > (has_waiting_change() ? kLargeChange : kUrgentChange)) return SetPeriod(wanted);
  // A small change has to wait until the mean is sure.
  constexpr double kPeriodsInARow = 100;
  const bool is_due = change > kLargeChange || count_since_change_ > kPeriodsInARow * period;
  next_period_ = is_due ? wanted * NextJitter() : 0;
  return KeepSafe(pace);
}

// The range is a little slower than -F, which keeps 19 and 99 Hz away from the 20 and 100 Hz of
// programs' timers. A wider one adds more noise than it removes.
double PeriodController::NextJitter() {
  return std::uniform_real_distribution(1.015, 1.035)(random_);
}

bool PeriodController::MakeWaitingChange() {
  return has_waiting_change() && SetPeriod(next_period_);
}

bool PeriodController::KeepSafe(const Pace& pace, uint64_t flood_rate) {
  constexpr double kTolerance = 1.15;
  peak_rate_ = std::max(peak_rate_, static_cast<double>(flood_rate));
  fastest_rate_ = std::max(fastest_rate_, peak_rate_);
  const double shortest = ShortestPeriod(pace);
  return shortest > static_cast<double>(period_) * kTolerance && SetPeriod(shortest);
}

// A CPU that wakes only briefly, or one in nohz_full, may take no tick for a long time, and then
// any period is throttled in the end. The period grows until the time that the agent takes to
// restart the counter is a small part of what was counted.
bool PeriodController::ObserveThrottle(uint64_t stopped_ns, uint64_t now_ns, const Pace& pace) {
  constexpr double kLargestLoss = 0.02;
  constexpr double kFewestWhileBusy = 99;  // Samples a second, unless -F asks for fewer.
  const auto period = static_cast<double>(period_);
  const auto overflows = static_cast<double>(pace.limit.PerTick());
  const uint64_t ran_ns = stopped_ns - std::min(stopped_ns, std::exchange(restarted_ns_, now_ns));
  // A counter that is stopped again so soon counts faster than it was thought to.
  const bool is_too_fast =
      ran_ns < pace.limit.tick_ns && overflows > 1 && ShortestPeriod(pace) < 2 * period;
  if (is_too_fast) fastest_rate_ *= 2;
  const double missed = fastest_rate_ * static_cast<double>(now_ns - stopped_ns) / 1e9;
  period_for_throttles_ =
      std::min({missed / kLargestLoss / overflows, 2 * period,
                rates_.usual / std::min<double>(pace.frequency, kFewestWhileBusy)});
  return KeepSafe(pace);
}

}  // namespace pmuagent
