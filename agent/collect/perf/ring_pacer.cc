#include "agent/collect/perf/ring_pacer.h"

#include <sys/ioctl.h>

#include "pmuagent/overflows.h"

namespace pmuagent {

constexpr uint64_t kNsToWatchForSilence = 3 * kNsPerSecond;  // After a throttle.

void RingPacer::Start(const EventSet& events, const RecordOptions& options) {
  options_ = &options;
  watch_.Start();
  for (const EventSet::Counter& counter : events.Counters()) {
    const Evsel& member = *counter.member;
    const Sampling sampling = SamplingOf(member, options.counters.sampling);
    if (!counter.rungs->empty()) {
      ladders_.try_emplace(member.id, sampling.frequency, MonotonicNs())
          .first->second.Add(*counter.rungs);
    }
    if (!CanBeThrottled(*counter.group, member)) continue;
    Paced& paced = paced_[{member.id, counter.cpu}];
    paced.counters.push_back(counter);
    if (sampling.period == 0 && !paced.controller)
      paced.controller.emplace(member, Pace{sampling.frequency, watch_.limit()});
    first_periods_[member.id] = paced.controller ? paced.controller->period() : sampling.period;
  }
}

void RingPacer::NoteSample(const WeighedSample& sample) {
  if (const auto ladder = ladders_.find(sample.trigger.id); ladder != ladders_.end())
    ladder->second.NoteSample(sample.fields.cpu, sample.fields.period, sample.fields.time_ns);
  const auto found = paced_.find({sample.trigger.id, static_cast<int>(sample.fields.cpu)});
  if (found == paced_.end()) return;
  found->second.sampled_ns = sample.fields.time_ns;
  found->second.count_without_samples.reset();
  if (sample.was_throttled)
    throttled_cpus_[found->first.cpu] = found->second.throttled_ns = sample.fields.time_ns;
  if (sample.was_throttled || found->second.controller)
    samples_since_reading_ += sample.was_throttled ? PA_CROWDED_OVERFLOWS_PER_LOOK : 1;
}

void RingPacer::NoteExit() {
  if (!options_->target.IsGivenByTasks()) return;
  for (auto& [id, ladder] : ladders_) ladder.NoteExit();
}

bool RingPacer::IsSafe(const Evsel& evsel) const {
  const OverflowLimit& limit = watch_.limit();
  if (!options_->target.IsGivenByTasks())
    return HasSafePeriod(evsel, options_->counters.sampling, limit);
  // Where every overflow is throttled, an inherited counter may stay stopped for long.
  return limit.PerTick() > 1 && limit.Allows(evsel, FirstPeriodOf(evsel.id));
}

uint64_t RingPacer::FirstPeriodOf(EvselId id) const {
  if (const auto ladder = ladders_.find(id); ladder != ladders_.end())
    return ladder->second.period();
  const auto found = first_periods_.find(id);
  return found != first_periods_.end() ? found->second : 0;
}

void RingPacer::SetPeriods(SampleRings& rings) {
  const bool has_lost_samples = rings.TakeWhetherARingWasFull();
  for (auto& [id, ladder] : ladders_) ladder.Step(MonotonicNs(), has_lost_samples);
  ThrottleLog& log = rings.throttles();
  // A child that was forked while its event was disabled may have missed the enabling.
  for (const Fd* event : std::exchange(toggled_, {})) ioctl(event->get(), PERF_EVENT_IOC_ENABLE, 0);
  NoteStuck(log.TakeOverdue(MonotonicNs()));
  if (!throttled_cpus_.empty()) RestartSilent(log);
  const bool is_look_due = MonotonicNs() >= watch_.next_look_ns();
  if (!is_look_due && stuck_.empty() && samples_since_reading_ < PA_CROWDED_OVERFLOWS_PER_LOOK)
    return;
  samples_since_reading_ = 0;
  watch_.Reread();
  const uint64_t elapsed_ns = is_look_due ? watch_.BeginLook() : 0;
  for (auto& [key, paced] : paced_) {
    const bool sets_period = Adjust(paced, elapsed_ns);
    const bool toggles =
        stuck_.contains(key) && (is_look_due || IsSafe(*paced.counters.front().member));
    if (!sets_period && !toggles) continue;
    const uint64_t from_ns = MonotonicNs();
    for (const EventSet::Counter& counter : paced.counters) {
      if (sets_period) SetPeriod(*counter.event, PeriodOf(paced));
      if (toggles) Toggle(*counter.event);
    }
    if (toggles) stuck_.erase(key);
    log.NoteRestart(key, from_ns, MonotonicNs());
  }
}

// At a tick, Linux 6.10 to 6.15 restart only a group's leader.
void RingPacer::NoteStuck(const std::set<ThrottleLog::Counter>& overdue) {
  for (const ThrottleLog::Counter& key : overdue) {
    const auto found = paced_.find(key);
    if (found == paced_.end() || !options_->target.IsGivenByTasks()) continue;
    const EventSet::Counter& counter = found->second.counters.front();
    if (counter.member != &counter.group->members.front()) stuck_.insert(key);
  }
}

// Unlike a new period, this also restarts the copies that children have inherited.
void RingPacer::Toggle(const Fd& event) {
  ioctl(event.get(), PERF_EVENT_IOC_DISABLE, 0);
  ioctl(event.get(), PERF_EVENT_IOC_ENABLE, 0);
  toggled_.push_back(&event);
}

// Returns whether the period has to be set. `elapsed_ns` is 0 between looks.
bool RingPacer::Adjust(Paced& paced, uint64_t elapsed_ns) {
  const Evsel& member = *paced.counters.front().member;
  const bool is_for_tasks = options_->target.IsGivenByTasks();
  // A period that is too short is restarted only at a look, so that the limit keeps its force.
  const uint64_t throttled_ns =
      IsSafe(member) || elapsed_ns != 0 ? std::exchange(paced.throttled_ns, 0) : 0;
  bool has_changed = throttled_ns != 0;
  if (!paced.controller) return has_changed;
  const Pace pace{SamplingOf(member, options_->counters.sampling).frequency, watch_.limit()};
  if (has_changed) paced.controller->ObserveThrottle(throttled_ns, MonotonicNs(), pace);
  if (!is_for_tasks && elapsed_ns != 0) {
    const uint64_t count = CountOf(paced);
    const uint64_t gain = count - std::min(count, std::exchange(paced.count, count));
    has_changed |= paced.controller->Observe(gain, elapsed_ns, pace);
    has_changed |= paced.controller->MakeWaitingChange();
    watch_.NoteOverflowsOfOneCounter(paced.controller->overflows());
  }
  return paced.controller->KeepSafe(pace) || has_changed;
}

uint64_t RingPacer::CountOf(const Paced& paced) {
  uint64_t count = 0;
  for (const EventSet::Counter& counter : paced.counters)
    count += counter.Read().value_or(Reading{}).count;
  return count;
}

uint64_t RingPacer::PeriodOf(const Paced& paced) const {
  return paced.controller ? paced.controller->period()
                          : FirstPeriodOf(paced.counters.front().member->id);
}

// On x86, a counter that overflows just as its group is throttled never interrupts again. All that
// it counts until its restart has no stack, so this does not wait for the next look.
void RingPacer::RestartSilent(ThrottleLog& log) {
  for (auto& [key, paced] : paced_) {
    const auto throttle = throttled_cpus_.find(key.cpu);
    if (throttle == throttled_cpus_.end() || paced.sampled_ns >= throttle->second ||
        !paced.counters.front().member->IsHardware())
      continue;
    const uint64_t count = CountOf(paced);
    if (!paced.count_without_samples) paced.count_without_samples = count;
    if (count <= *paced.count_without_samples + 2 * PeriodOf(paced)) continue;
    paced.count_without_samples = count;
    const uint64_t from_ns = MonotonicNs();
    for (const EventSet::Counter& counter : paced.counters)
      SetPeriod(*counter.event, PeriodOf(paced));
    log.NoteRestart(key, from_ns, MonotonicNs());
  }
  std::erase_if(throttled_cpus_, [now = MonotonicNs()](const auto& entry) {
    return now > entry.second + kNsToWatchForSilence;
  });
}

}  // namespace pmuagent
