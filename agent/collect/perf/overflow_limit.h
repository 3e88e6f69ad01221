// The kernel's limit on overflows, which is kernel.perf_event_max_sample_rate. A counter that
// overflows a tick's share of it with no scheduler tick in between is throttled: it stops counting.
// The kernel lowers the limit for the whole host when PMU interrupts are slow, as ours are.
#pragma once

#include <cstdint>

#include "agent/base/clock.h"
#include "agent/plan/events/evsel.h"

namespace pmuagent {

inline constexpr char kHowToRaiseTheLimit[] =
    "a higher kernel.perf_event_max_sample_rate lasts only until the next PMU interrupt, unless "
    "kernel.perf_cpu_time_max_percent is then set to 0, which turns the kernel's guard off";

struct OverflowLimit {
  uint64_t per_second = 100'000;
  uint64_t tick_ns = 4 * kNsPerMs;
  // Whether the kernel has timed enough of our interrupts for the limit to allow for them.
  bool is_settled = false;

  static OverflowLimit OfHost();

  // The overflow with this number is the one that stops the counter.
  uint64_t PerTick() const;
  // Overflows a second, with room for the limit to halve before the agent has seen that.
  double SafeRate() const;
  // Likewise for a clock, which loses no time when it is throttled.
  uint64_t SafeClockRate() const;
  // Whether the event cannot overflow too often at that period, however fast it counts.
  bool Allows(const Evsel& evsel, uint64_t period) const;
};

// Follows the limit through a run, and says when periods are next to be looked at. The collecting
// thread calls it.
class LimitWatch {
 public:
  void Start();
  void Reread();
  // Returns the time since the last look.
  uint64_t BeginLook();
  void NoteOverflowsOfOneCounter(double overflows);

  const OverflowLimit& limit() const { return limit_; }
  uint64_t at_start() const { return at_start_; }
  uint64_t drops() const { return drops_; }
  // Looks come at short intervals first, since periods start from a guess.
  uint64_t next_look_ns() const { return next_look_ns_; }

 private:
  OverflowLimit limit_ = OverflowLimit::OfHost();
  uint64_t at_start_ = 0;
  uint64_t drops_ = 0;
  uint64_t started_ns_ = 0;
  uint64_t looked_ns_ = 0;
  uint64_t next_look_ns_ = UINT64_MAX;
};

// The kernel averages the time of about 128 interrupts, starting from 0.
inline constexpr double kOverflowsToSettle = 512;

// The time from one look to the next, so long after the start.
uint64_t NsBetweenLooks(uint64_t since_start_ns);

}  // namespace pmuagent
