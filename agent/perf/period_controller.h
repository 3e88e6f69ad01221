// Chooses the period of one hardware counter on one CPU, so that it overflows as often as -F asks.
// CpuGroup tells it the count a few times a second, on the collecting thread, and applies the
// result.
//
// The kernel's frequency mode follows the last interval, so after a burst its period is far too
// long for the calm that follows. A period that stays the same over many bursts gives every event
// the same chance of a sample. This one follows the mean rate of about the last ten seconds.
#pragma once

#include <cstdint>

#include "agent/events/evsel.h"

namespace pmuagent {

// The overflows that BPF lets pass before it raises the alarm.
struct FloodLimit {
  uint64_t per_second = 0;
  uint64_t at_once = 0;
};

class PeriodController {
 public:
  struct Rates {
    uint64_t frequency = 0;     // The samples a second that were asked for.
    uint64_t kernel_limit = 0;  // kernel.perf_event_max_sample_rate
  };

  // It starts from a guess at the event's rate.
  PeriodController(const Evsel& evsel, const Rates& rates);

  uint64_t period() const { return period_; }
  static FloodLimit FloodLimitAt(const Rates& rates);

  // The counter has gained `count` in `elapsed_ns`. Returns whether the period has changed.
  bool Observe(uint64_t count, uint64_t elapsed_ns, const Rates& rates);
  // For a moment it counted `rate` a second. Returns whether the period has changed.
  bool ObserveFlood(uint64_t rate, const Rates& rates);

 private:
  double ShortestPeriod(const Rates& rates) const;
  bool SetPeriod(double wanted);

  bool runs_with_time_;
  uint64_t step_;
  uint64_t period_ = 0;
  double recent_count_ = 0;  // These two fade together, so their quotient is the mean rate.
  double recent_seconds_ = 0;
  double peak_rate_ = 0;
  double count_since_change_ = 0;
};

// What a counter's period must be a multiple of.
uint64_t PeriodStepOf(const Evsel& evsel);

}  // namespace pmuagent
