#include "agent/perf/ring_pacer.h"

#include "pmuagent/overflows.h"

namespace pmuagent {

void RingPacer::Start(const EventSet& events, const RecordOptions& options) {
  options_ = &options;
  watch_.Start();
  for (const EventSet::Counter& counter : events.Counters()) {
    const Evsel& member = *counter.member;
    if (!CanBeThrottled(*counter.group, member)) continue;
    Paced& paced = paced_[{member.id, counter.cpu}];
    paced.counters.push_back(counter);
    const Sampling sampling = SamplingOf(member, options.sampling);
    if (sampling.period == 0 && !paced.controller)
      paced.controller.emplace(member, Pace{sampling.frequency, watch_.limit()});
    first_periods_[member.id] = paced.controller ? paced.controller->period() : sampling.period;
  }
}

void RingPacer::NoteSample(const WeighedSample& sample) {
  const auto found = paced_.find({sample.trigger.id, sample.fields.cpu});
  if (found == paced_.end()) return;
  found->second.has_sampled = true;
  if (sample.was_throttled) found->second.throttled_ns = sample.fields.time_ns;
  if (sample.was_throttled || found->second.controller)
    samples_since_reading_ += sample.was_throttled ? PA_CROWDED_OVERFLOWS_PER_LOOK : 1;
}

bool RingPacer::IsSafe(const Evsel& evsel) const {
  return (IsPacedByAgent(evsel, options_->sampling) && !options_->target.IsGivenByTasks()) ||
         watch_.limit().Allows(evsel, first_periods_.at(evsel.id));
}

void RingPacer::SetPeriods() {
  const bool is_look_due = MonotonicNs() >= watch_.next_look_ns();
  if (!is_look_due && samples_since_reading_ < PA_CROWDED_OVERFLOWS_PER_LOOK) return;
  samples_since_reading_ = 0;
  watch_.Reread();
  const uint64_t elapsed_ns = is_look_due ? watch_.BeginLook() : 0;
  for (auto& [key, paced] : paced_) {
    if (!Adjust(paced, elapsed_ns)) continue;
    for (const EventSet::Counter& counter : paced.counters)
      SetPeriod(*counter.event,
                paced.controller ? paced.controller->period() : first_periods_.at(key.first));
  }
}

// Returns whether the period has to be set. `elapsed_ns` is 0 between looks.
bool RingPacer::Adjust(Paced& paced, uint64_t elapsed_ns) {
  const Evsel& member = *paced.counters.front().member;
  // The kernel restarts a task's counter when the task next runs. A period that is too short is
  // restarted only at a look, so that the kernel's limit keeps its force.
  const bool is_for_tasks = options_->target.IsGivenByTasks();
  const bool may_restart = IsSafe(member) ? !is_for_tasks : elapsed_ns != 0;
  const uint64_t throttled_ns = may_restart ? std::exchange(paced.throttled_ns, 0) : 0;
  if (!paced.controller) return throttled_ns != 0;
  const Pace pace{SamplingOf(member, options_->sampling).frequency, watch_.limit()};
  bool has_changed = throttled_ns != 0;
  if (has_changed) paced.controller->ObserveThrottle(throttled_ns, MonotonicNs(), pace);
  if (!is_for_tasks && elapsed_ns != 0) {
    const uint64_t count = paced.counters.front().Read().value_or(Reading{paced.count}).count;
    const uint64_t gain = count - std::exchange(paced.count, count);
    // A throttle can leave a counter counting without interrupts; see CpuGroup::KeepCounting.
    has_changed |=
        !std::exchange(paced.has_sampled, false) && gain > 4 * paced.controller->period();
    has_changed |= paced.controller->Observe(gain, elapsed_ns, pace);
    has_changed |= paced.controller->MakeWaitingChange();
    watch_.NoteOverflowsOfOneCounter(paced.controller->overflows());
  }
  return paced.controller->KeepSafe(pace) || has_changed;
}

}  // namespace pmuagent
