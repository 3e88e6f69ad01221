// Chooses the period of one hardware counter on one CPU, so that it overflows as often as -F asks
// and the kernel does not stop it. The collecting thread tells it the count a few times a second,
// and applies the result.
//
// The kernel's frequency mode follows the last interval, so after a burst its period is far too
// long for the calm that follows. A period that stays the same over many bursts gives every event
// the same chance of a sample. This one follows the mean rate of about the last ten seconds.
// It also moves by a percent or two now and then. A load that repeats after a whole number of
// periods would otherwise be sampled at the same few places for ever.
//
// Nothing warns of a burst, and the agent cannot answer one within a tick. So a period is never
// shorter than what the event's fastest rate needs, and a rare event gets fewer samples than -F.
#pragma once

#include <cstdint>
#include <random>

#include "agent/collect/perf/overflow_limit.h"
#include "agent/plan/events/evsel.h"

namespace pmuagent {

// The overflows that BPF lets pass before it raises the alarm.
struct FloodLimit {
  uint64_t per_second = 0;
  uint64_t at_once = 0;
};

// What a period has to keep to. It may change from one call to the next.
struct Pace {
  uint64_t frequency = 0;  // The samples a second that were asked for.
  OverflowLimit limit;
};

class PeriodController {
 public:
  // It starts from a guess at the event's rate.
  PeriodController(const Evsel& evsel, const Pace& pace);

  uint64_t period() const { return period_; }
  bool has_waiting_change() const { return next_period_ != 0; }
  double overflows() const { return overflows_; }
  static FloodLimit FloodLimitAt(const Pace& pace);

  // These return whether the period has changed.
  // The counter has gained `count` in `elapsed_ns`.
  bool Observe(uint64_t count, uint64_t elapsed_ns, const Pace& pace);
  // A change abandons the period in progress, which is then unsampled. So one that is not urgent
  // waits for the next overflow, after which the caller makes it with this, or for the next
  // Observe.
  bool MakeWaitingChange();
  // The limit may have fallen. `flood_rate` is what it counted in a second for a moment, or 0.
  bool KeepSafe(const Pace& pace, uint64_t flood_rate = 0);
  // The kernel stopped the counter at `stopped_ns`, and it is about to be restarted.
  bool ObserveThrottle(uint64_t stopped_ns, uint64_t now_ns, const Pace& pace);

 private:
  double ShortestPeriod(const Pace& pace) const;
  bool SetPeriod(double wanted);
  double NextJitter();

  bool runs_with_time_;
  uint64_t step_;
  EventRates rates_;
  uint64_t period_ = 0;
  double next_period_ = 0;
  double recent_count_ = 0;  // These two fade together, so their quotient is the mean rate.
  double recent_seconds_ = 0;
  double peak_rate_ = 0;
  double fastest_rate_;              // That of `rates_`, unless the counter has lately been faster.
  double period_for_throttles_ = 0;  // It keeps small what throttles without a cause cost.
  uint64_t restarted_ns_ = 0;
  double count_since_change_ = 0;
  double overflows_ = 0;
  std::minstd_rand random_;
};

// What a counter's period must be a multiple of.
uint64_t PeriodStepOf(const Evsel& evsel);

}  // namespace pmuagent
