#include "agent/collect/perf/overflow_limit.h"

#include <algorithm>
#include <utility>

#include "agent/collect/perf/host_checks.h"

namespace pmuagent {
namespace {

// At the lowest limit every overflow stops its counter, so there must be few of them.
constexpr double kRateAtTheLowestLimit = 50;

double TicksInASecond(const OverflowLimit& limit) {
  return 1e9 / static_cast<double>(limit.tick_ns);
}

}  // namespace

OverflowLimit OverflowLimit::OfHost() {
  timespec tick{};
  clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
  return {MaxSampleRate(), ToNs(tick)};
}

uint64_t OverflowLimit::PerTick() const {
  const uint64_t hz = (kNsPerSecond + tick_ns / 2) / tick_ns;
  return (per_second + hz - 1) / hz;
}

double OverflowLimit::SafeRate() const {
  return PerTick() == 1 ? kRateAtTheLowestLimit
                        : static_cast<double>(PerTick() - 1) * TicksInASecond(*this) / 2;
}

uint64_t OverflowLimit::SafeClockRate() const {
  return static_cast<uint64_t>(std::max(SafeRate(), TicksInASecond(*this) / 2));
}

bool OverflowLimit::Allows(const Evsel& evsel, uint64_t period) const {
  return evsel.rates.fastest / static_cast<double>(period) <
         2 * (evsel.IsClock() ? static_cast<double>(SafeClockRate()) : SafeRate());
}

uint64_t NsBetweenLooks(uint64_t since_start_ns) {
  return std::clamp(since_start_ns / 2, 2 * kNsPerMs, kNsPerSecond);
}

void LimitWatch::Start() {
  at_start_ = limit_.per_second = MaxSampleRate();
  started_ns_ = looked_ns_ = MonotonicNs();
  next_look_ns_ = started_ns_ + NsBetweenLooks(0);
}

void LimitWatch::Reread() {
  const uint64_t before = std::exchange(limit_.per_second, MaxSampleRate());
  drops_ += limit_.per_second < before ? 1 : 0;
}

uint64_t LimitWatch::BeginLook() {
  const uint64_t before = std::exchange(looked_ns_, MonotonicNs());
  next_look_ns_ = looked_ns_ + NsBetweenLooks(looked_ns_ - started_ns_);
  return looked_ns_ - before;
}

void LimitWatch::NoteOverflowsOfOneCounter(double overflows) {
  limit_.is_settled |= overflows >= kOverflowsToSettle;
}

}  // namespace pmuagent
