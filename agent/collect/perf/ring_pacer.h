// Sets the periods of hardware events when there is no BPF, and restarts what the kernel has
// throttled. The kernel's frequency mode would shorten an idle CPU's period until its next task is
// throttled. The collecting thread calls it each time that it has emptied the rings.
//
// A new period does not reach the events that children have inherited. So those of tasks keep the
// first guess, unless a falling limit or a throttle makes it longer. A software event has a
// PeriodLadder instead.
#pragma once

#include <map>

#include "agent/collect/perf/event_set.h"
#include "agent/collect/perf/period_controller.h"
#include "agent/collect/perf/period_ladder.h"
#include "agent/collect/perf/sample_rings.h"

namespace pmuagent {

class RingPacer {
 public:
  // `events` and `options` must outlive it.
  void Start(const EventSet& events, const RecordOptions& options);
  void NoteSample(const WeighedSample& sample);
  void NoteExit();
  void SetPeriods(SampleRings& rings);

  const LimitWatch& watch() const { return watch_; }
  // See ThrottleEffects::IsSafe.
  bool IsSafe(const Evsel& evsel) const;
  // The period that a new thread gets, of a clock, a hardware event or a ladder; otherwise 0.
  uint64_t FirstPeriodOf(EvselId id) const;

 private:
  // The events of one evsel on one CPU: one for all tasks, or one for each thread.
  struct Paced {
    std::vector<EventSet::Counter> counters;
    std::optional<PeriodController> controller;
    uint64_t count = 0;
    uint64_t throttled_ns = 0;
    uint64_t sampled_ns = 0;
    std::optional<uint64_t> count_without_samples;  // The first reading after a throttle.
  };

  static uint64_t CountOf(const Paced& paced);
  uint64_t PeriodOf(const Paced& paced) const;
  void RestartSilent(ThrottleLog& log);
  bool Adjust(Paced& paced, uint64_t elapsed_ns);
  void NoteStuck(const std::set<ThrottleLog::Counter>& overdue);
  void Toggle(const Fd& event);

  const RecordOptions* options_ = nullptr;
  LimitWatch watch_;
  std::map<ThrottleLog::Counter, Paced> paced_;
  std::map<EvselId, uint64_t> first_periods_;
  std::map<EvselId, PeriodLadder> ladders_;
  std::map<int, uint64_t> throttled_cpus_;  // With the time of the last throttle.
  std::set<ThrottleLog::Counter> stuck_;
  std::vector<const Fd*> toggled_;
  uint64_t samples_since_reading_ = 0;
};

}  // namespace pmuagent
