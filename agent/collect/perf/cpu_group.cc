#include "agent/collect/perf/cpu_group.h"

#include <sys/ioctl.h>

#include <algorithm>

#include "agent/collect/perf/perf_event.h"
#include "agent/collect/perf/throttles.h"

namespace pmuagent {
namespace {

// How often a paced event should enter BPF. More often sorts its counts between tasks more exactly,
// and costs more.
uint64_t OverflowsPerSecond(uint64_t frequency) {
  return std::clamp<uint64_t>(8000, 4 * frequency,
                              frequency * std::clamp<uint64_t>(frequency * frequency / 200, 4, 64));
}

}  // namespace

absl::Status CpuGroup::Open(const OverflowLimit& limit) {
  std::vector<Fd> events;
  std::map<size_t, Fd> samplers;
  std::vector<Fd> links;
  pacing_.assign(group_.members.size(), {});
  for (const Evsel& member : group_.members) {
    const size_t index = events.size();
    const Role role = RoleOf(group_, member);
    perf_event_attr attr = AttrOf(group_, member, sampling_);
    if (role == Role::kSamples) {
      pacing_[index].period = std::max<uint64_t>(SamplingOf(member, sampling_).period, 1);
      if (IsPacedByAgent(member, sampling_)) {
        const Pace pace = PaceOf(index, limit);
        attr.sample_period = pacing_[index].hardware.emplace(member, pace).period();
        handler_.LimitOverflows(cpu_, member.id, PeriodController::FloodLimitAt(pace));
      }
    }
    const bool only_counts = HasTimer(group_, member) || HasTwin(group_, member);
    if (only_counts) attr.sample_period = 0;
    Fd event = OpenPerfEvent(attr, cpu_, events.empty() ? -1 : events.front().get());
    if (only_counts && event.valid()) {
      const Group alone{.members = {member}};
      samplers[index] = OpenPerfEvent(AttrOf(alone, alone.members.front(), sampling_), cpu_);
    }
    const Fd& sampler = samplers.contains(index) ? samplers.at(index) : event;
    if (!sampler.valid()) {
      if (errno == ENODEV) return absl::OkStatus();
      return SystemFailure(absl::StrCat("open ", member.name, " on CPU ", cpu_), errno);
    }
    RETURN_IF_ERROR(ApplyFilter(member, event));
    if (role != Role::kCountsOnly || BelongsToTasks(member))
      RETURN_IF_ERROR(handler_.ShareCounter(cpu_, member.id, event));
    if (role == Role::kSamples && member.hook == Hook::kNone) {
      ASSIGN_OR_RETURN(links.emplace_back(), handler_.Attach(member.id, sampler));
    }
    events.push_back(std::move(event));
  }
  events_ = std::move(events);
  samplers_ = std::move(samplers);
  links_ = std::move(links);
  return absl::OkStatus();
}

void CpuGroup::SetEnabled(bool enabled) {
  if (!is_open() || std::exchange(enabled_, enabled) == enabled) return;
  const unsigned request = enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE;
  // In this order, nothing overflows while the group is off.
  if (enabled) ioctl(events_.front().get(), request, 0);
  for (const auto& [member, sampler] : samplers_) ioctl(sampler.get(), request, 0);
  if (!enabled) ioctl(events_.front().get(), request, 0);
}

const Fd& CpuGroup::SamplerOf(size_t member) const {
  const auto sampler = samplers_.find(member);
  return sampler != samplers_.end() ? sampler->second : events_[member];
}

bool CpuGroup::IsPaced(size_t member) const {
  return RoleOf(group_, group_.members[member]) == Role::kSamples &&
         IsPacedInBpf(group_.members[member], sampling_);
}

void CpuGroup::ChangePeriod(size_t member, uint64_t period) {
  const bool pauses = std::exchange(pacing_[member].period, period) == 1 && enabled_ &&
                      HasTwin(group_, group_.members[member]);
  if (pauses) ioctl(SamplerOf(member).get(), PERF_EVENT_IOC_DISABLE, 0);
  Restart(member);
  if (pauses) ioctl(SamplerOf(member).get(), PERF_EVENT_IOC_ENABLE, 0);
}

void CpuGroup::Restart(size_t member) {
  const Pacing& pacing = pacing_[member];
  handler_.NoteRestart(cpu_, group_.members[member].id);
  SetPeriod(SamplerOf(member), pacing.hardware ? pacing.hardware->period() : pacing.period);
}

Pace CpuGroup::PaceOf(size_t member, const OverflowLimit& limit) const {
  return {SamplingOf(group_.members[member], sampling_).frequency, limit};
}

void CpuGroup::SetArmed(bool armed) {
  for (const Evsel& member : group_.members) {
    if (member.IsCountedByBpf()) handler_.Arm(cpu_, member.id, armed);
  }
}

void CpuGroup::Begin(uint64_t missed_ns) {
  SetArmed(true);
  began_ns_ = MonotonicNs();
  of_closed_events_.missed_ns += missed_ns;
}

void CpuGroup::End(uint64_t now_ns) {
  SetArmed(false);
  SetEnabled(false);
  if (began_ns_ != 0) of_closed_events_.wall_ns += std::max(now_ns, began_ns_) - began_ns_;
  began_ns_ = 0;
}

CpuGroup::Totals CpuGroup::ReadTotals() const {
  Totals totals = of_closed_events_;
  if (began_ns_ != 0) totals.wall_ns += MonotonicNs() - began_ns_;
  for (size_t index = 0; index < events_.size(); ++index) {
    const Evsel& member = group_.members[index];
    const pa_counter counter = handler_.ReadCounter(cpu_, member.id);
    Reading reading = ReadPerfEvent(events_[index]).value_or(Reading{.count = counter.last});
    if (member.IsCountedByBpf()) reading.count = counter.own_count;
    // A throttled clock stands still, but the time that it missed is known, and is unsampled.
    if (member.IsClock() && RoleOf(group_, member) != Role::kCountsOnly)
      reading.count = std::max(reading.count, reading.running_ns);
    if (index == 0) {
      totals.enabled_ns += reading.enabled_ns;
      totals.running_ns += reading.running_ns;
    }
    const auto unsampled =
        static_cast<int64_t>(reading.count - counter.last + counter.pending + counter.unsampled);
    totals.members[index].books +=
        {reading.count, counter.attributed, counter.idle,   counter.filtered,
         counter.lost,  unsampled,          counter.dropped};
    totals.members[index].exact_lost += counter.exact_lost;
  }
  return totals;
}

void CpuGroup::Close() {
  handler_.WaitUntilIdle();
  of_closed_events_ = ReadTotals();
  for (const Evsel& member : group_.members) handler_.ClearCounter(cpu_, member.id);
  links_.clear();
  samplers_.clear();
  // Siblings go first: without their leader they would start to count on their own.
  while (!events_.empty()) events_.pop_back();
}

CpuGroup::Window CpuGroup::TakeWindow() {
  const Totals before = std::exchange(reported_, ReadTotals());
  // A pinned group that has lost its place cannot be read, so its times may seem to fall.
  const auto gain = [&](uint64_t Totals::*time) {
    return (reported_.*time = std::max(reported_.*time, before.*time)) - before.*time;
  };
  const uint64_t enabled_ns = gain(&Totals::enabled_ns);
  Window window{reported_.members, gain(&Totals::running_ns),
                gain(&Totals::missed_ns) + (has_gaps_ || enabled_ns == 0
                                                ? std::max(gain(&Totals::wall_ns), enabled_ns)
                                                : enabled_ns)};
  for (size_t index = 0; index < window.members.size(); ++index) {
    Books& books = reported_.members[index].books;
    const uint64_t fallen = std::max(before.members[index].books.total, books.total) - books.total;
    books += {.total = fallen, .unsampled = static_cast<int64_t>(fallen)};
    window.members[index].books = books;
    window.members[index].books += -before.members[index].books;
    window.members[index].exact_lost -= before.members[index].exact_lost;
  }
  return window;
}

void CpuGroup::Resample() {
  for (size_t index = 0; index < events_.size(); ++index) {
    const Evsel& member = group_.members[index];
    const uint64_t period = SamplingOf(member, sampling_).period;
    if (RoleOf(group_, member) == Role::kSamples && member.hook == Hook::kNone && period != 0 &&
        pacing_[index].period != period)
      ChangePeriod(index, period);
  }
}

void CpuGroup::PaceHardware(uint64_t elapsed_ns, LimitWatch& watch) {
  for (size_t index = 0; index < events_.size(); ++index) {
    Pacing& pacing = pacing_[index];
    if (!pacing.hardware) continue;
    const EvselId id = group_.members[index].id;
    const uint64_t period = pacing.hardware->period();
    // A read interrupts the counter's CPU, so BPF's reading serves if it is recent.
    uint64_t count = handler_.ReadCounter(cpu_, id).last;
    if (count < pacing.count + 8 * period) count = std::max(pacing.count, CountOf(index));
    // A throttle that BPF did not see, or another member's, can leave it without interrupts.
    const bool is_overdue = ProgressOf(index, count) >= 1;
    const Pace pace = PaceOf(index, watch.limit());
    if (pacing.hardware->Observe(count - std::exchange(pacing.count, count), elapsed_ns, pace) ||
        is_overdue)
      Restart(index);
    if (pacing.hardware->has_waiting_change()) handler_.AwaitOverflow(cpu_, id);
    handler_.LimitOverflows(cpu_, id, PeriodController::FloodLimitAt(pace));
    watch.NoteOverflowsOfOneCounter(pacing.hardware->overflows());
  }
}

uint64_t CpuGroup::CountOf(size_t member) const {
  return ReadPerfEvent(events_[member]).value_or(Reading{}).count;
}

// How much of its period a hardware counter had counted at `count`, which was read before this
// call. It is 1 or more if its overflow is overdue, and 0 from a restart to the next overflow.
double CpuGroup::ProgressOf(size_t member, uint64_t count) const {
  const pa_counter counter = handler_.ReadCounter(cpu_, group_.members[member].id);
  if (counter.period == 0 || count < counter.last) return 0;
  const double periods =
      static_cast<double>(count - counter.last) / static_cast<double>(counter.period);
  // BPF's reading of a precise event may be a period behind.
  return group_.members[member].precise_ip > 0 && periods >= 1 ? periods - 1 : periods;
}

void CpuGroup::KeepCounting(const OverflowLimit& limit, bool restarts_all) {
  constexpr double kLargestSkid = 0.1;
  bool was_throttled = false;
  for (size_t index = 0; index < events_.size(); ++index) {
    const Evsel& member = group_.members[index];
    std::optional<PeriodController>& controller = pacing_[index].hardware;
    if (!controller && !restarts_all && !limit.Allows(member, pacing_[index].period)) continue;
    const uint64_t throttled_ns = handler_.TakeThrottle(cpu_, member.id);
    was_throttled |= throttled_ns != 0;
    // If a tick has restarted it already, another restart would only abandon a period.
    bool restarts =
        throttled_ns != 0 && (!controller || ProgressOf(index, CountOf(index)) < kLargestSkid);
    if (controller) {
      const Pace pace = PaceOf(index, limit);
      if (throttled_ns != 0)
        restarts |= controller->ObserveThrottle(throttled_ns, MonotonicNs(), pace);
      if (handler_.TakeAwaitedOverflow(cpu_, member.id))
        restarts |= controller->MakeWaitingChange();
      restarts |= controller->KeepSafe(pace, handler_.TakeFloodRate(cpu_, member.id));
    }
    if (restarts) Restart(index);
  }
  // On x86, a counter that overflows just as its group is throttled never interrupts again.
  for (size_t index = 0; index < events_.size() && was_throttled; ++index) {
    if (group_.members[index].IsHardware() && ProgressOf(index, CountOf(index)) >= 1)
      Restart(index);
  }
}

void CpuGroup::PaceSoftware(uint64_t elapsed_ns) {
  for (size_t index = 0; index < events_.size(); ++index) {
    const Evsel& member = group_.members[index];
    if (!IsPaced(index)) continue;
    Pacing& pacing = pacing_[index];
    const uint64_t count = ReadPerfEvent(events_[index]).value_or(Reading{pacing.count}).count;
    const uint64_t rate = (count - std::exchange(pacing.count, count)) * kNsPerSecond / elapsed_ns;
    // A burst at a short period costs many overflows, so the peak rate decays slowly: over seconds,
    // at a low frequency.
    const uint64_t frequency = SamplingOf(member, sampling_).frequency;
    pacing.rate = std::max(
        rate, pacing.rate - pacing.rate *
                                std::min<uint64_t>(frequency * elapsed_ns / kNsPerSecond, 100) /
                                100);
    // Odd, so that it does not keep step with a workload's powers of two.
    const uint64_t period = pacing.rate / OverflowsPerSecond(frequency) | 1;
    if (period * 2 <= pacing.period || period >= pacing.period * 2) ChangePeriod(index, period);
  }
}

}  // namespace pmuagent
