#include "agent/collect/perf/counter_set.h"

#include <cmath>

#include "agent/base/files.h"
#include "agent/base/log.h"
#include "agent/collect/perf/host_checks.h"
#include "agent/collect/perf/perf_event.h"
#include "agent/collect/perf/silent_events.h"

namespace pmuagent {
namespace {

template <typename Map, typename Visitor>
void ForEachOn(Map& groups, int cpu, const Visitor& visit) {
  for (auto entry = groups.lower_bound({cpu, 0});
       entry != groups.end() && entry->first.first == cpu; ++entry) {
    visit(entry->first.second, entry->second);
  }
}

void DescribeHook(const Evsel& member, const Sampling& usual, pa_evsel& evsel) {
  if (member.IsCountedByBpf()) evsel.flags |= PA_EVSEL_COUNTED_BY_BPF;
  if (member.IsWeighed()) {
    evsel.interval_ns =
        kNsPerSecond / std::clamp<uint64_t>(10 * usual.frequency, 100, 4000) * usual.slowdown;
    return;
  }
  // These add a length of time to their counter at each hit.
  const bool is_weighed =
      member.hook == Hook::kRawTracepoint && member.hook_name.starts_with("sched:sched_stat_");
  if (!is_weighed) evsel.flags |= PA_EVSEL_HITS;
  const Sampling sampling = SamplingOf(member, usual);
  if (sampling.period == 0) {
    evsel.flags |= PA_EVSEL_PACED;
    evsel.interval_ns = kNsPerSecond / sampling.frequency;
  } else if (!is_weighed) {
    evsel.hits_per_sample = sampling.period;
  }
}

pa_evsel ToBpf(const Group& group, const Evsel& member, const CounterOptions& options) {
  pa_evsel evsel{.member_count = 1, .members = {static_cast<uint16_t>(member.id)}};
  if (options.exact && BelongsToTasks(member)) evsel.flags |= PA_EVSEL_EXACT;
  const Role role = RoleOf(group, member);
  if (role == Role::kCountsOnly) return evsel;
  if (member.IsClock()) {
    evsel.flags |= PA_EVSEL_CLOCK | (member.exclude_user ? PA_EVSEL_EXCLUDE_USER : 0) |
                   (member.exclude_kernel ? PA_EVSEL_EXCLUDE_KERNEL : 0);
  }
  if (role == Role::kSamples && member.hook == Hook::kNone) {
    if (member.HasPrecisePc()) evsel.flags |= PA_EVSEL_PRECISE;
    // IBS's terms in these two words, such as `ldlat` and `swfilt`, are all filters.
    if (member.pmu->IsIbs() && (member.config[1] | member.config[2]) != 0)
      evsel.flags |= PA_EVSEL_DRIVER_FILTERS;
    if (member.takes_data_address) evsel.flags |= PA_EVSEL_DATA;
    if (member.IsHardware()) {
      evsel.flags |= PA_EVSEL_HARDWARE | (member.exclude_kernel ? PA_EVSEL_EXCLUDE_KERNEL : 0);
    } else if (!member.IsClock()) {
      evsel.flags |= PA_EVSEL_SOFTWARE;
    }
  }
  const Evsel& trigger = role == Role::kSamples ? member : *SamplingLeader(group);
  const Sampling sampling = SamplingOf(trigger, options.sampling);
  if (member.hook != Hook::kNone) {
    DescribeHook(member, options.sampling, evsel);
  } else if (IsCarried(group, member)) {
    evsel.flags |= PA_EVSEL_CARRIED;
  } else if (trigger.IsClock() || (trigger.IsHardware() && role == Role::kReadByLeader)) {
    evsel.flags |= PA_EVSEL_READ_AT_TICKS;
    evsel.interval_ns = role == Role::kSamples ? sampling.period : 0;
  } else if (role == Role::kSamples && IsPacedInBpf(member, options.sampling)) {
    evsel.flags |= PA_EVSEL_PACED;
    evsel.interval_ns = kNsPerSecond / sampling.frequency;
  }
  for (const Evsel& other : group.members) {
    if (&member == SamplingLeader(group) && RoleOf(group, other) == Role::kReadByLeader) {
      evsel.members[evsel.member_count++] = other.id;
    }
  }
  return evsel;
}

std::string WhyItNeverRan(const Group& group, bool takes_turns) {
  if (takes_turns)
    return "its group never ran: lengthen the run, shorten --rotate, or use fewer counters";
  std::string reason =
      group.pinned
          ? "its pinned group found no room beside the other pinned ones"
          : "its group opened but never ran, most likely because it needs too many counters";
  reason += NmiWatchdogIsOn() ? "; split it, or free one with 0 in /proc/sys/kernel/nmi_watchdog"
                              : "; split it (the NMI watchdog is not holding one)";
  return reason;
}

}  // namespace

absl::Status CounterSet::DescribeToBpf(const Group& group) {
  for (const Evsel& member : group.members)
    RETURN_IF_ERROR(handler_.DescribeEvsel(member.id, ToBpf(group, member, options_)));
  return absl::OkStatus();
}

absl::Status CounterSet::Open() {
  for (uint32_t index = 0; index < groups_.size(); ++index) {
    RETURN_IF_ERROR(DescribeToBpf(groups_[index]));
    for (const int cpu : groups_[index].members.front().cpus) {
      if (side_band_.Watches(cpu)) RETURN_IF_ERROR(OpenOn(cpu, index));
    }
  }
  return absl::OkStatus();
}

bool CounterSet::TakesTurns(uint32_t index) const {
  return options_.max_active_groups != 0 && !groups_[index].pinned;
}

absl::Status CounterSet::OpenOn(int cpu, uint32_t index) {
  const Group& group = groups_[index];
  CpuGroup& opened =
      open_.try_emplace({cpu, index}, group, cpu, options_.sampling, handler_).first->second;
  RETURN_IF_ERROR(opened.Open(watch_.limit()));

  for (size_t member = 0; member < opened.events().size(); ++member) {
    const Evsel& evsel = group.members[member];
    samples_hardware_ |= evsel.IsHardware() && RoleOf(group, evsel) == Role::kSamples;
    if (LogsThrottles(group, evsel))
      side_band_.WatchForThrottling({evsel.id, cpu}, opened.events()[member]);
    if (HasTimer(group, evsel))
      side_band_.WatchForThrottling({evsel.id, cpu, true}, opened.SamplerOf(member));
  }
  if (opened.is_open() && TakesTurns(index)) queue_.Add(cpu, index);
  return absl::OkStatus();
}

void CounterSet::Start() {
  watch_.Start();
  for (const int cpu : side_band_.cpus()) StartOn(cpu, 0);
  software_paced_ns_ = looked_ns_ = MonotonicNs();
}

void CounterSet::StartOn(int cpu, uint64_t missed_ns) {
  ForEachOn(open_, cpu, [&](uint32_t index, CpuGroup& group) {
    if (!group.is_open()) return;
    group.Begin(missed_ns);
    if (!TakesTurns(index)) group.SetEnabled(true);
  });
  RotateOn(cpu);
}

void CounterSet::Rotate() {
  for (const int cpu : side_band_.cpus()) RotateOn(cpu);
}

void CounterSet::RotateOn(int cpu) {
  const std::set<uint32_t> turn = queue_.TakeTurn(cpu, options_.max_active_groups);
  ForEachOn(open_, cpu, [&](uint32_t index, CpuGroup& group) {
    if (!TakesTurns(index) || turn.contains(index)) return;
    group.SetEnabled(false);
    group.NoteGap();
    rotates_ = true;
  });
  for (const uint32_t index : turn) open_.at({cpu, index}).SetEnabled(true);
}

void CounterSet::PaceSoftware() {
  const uint64_t now = MonotonicNs();
  for (auto& [key, group] : open_) group.PaceSoftware(now - software_paced_ns_);
  software_paced_ns_ = now;
}

void CounterSet::PaceHardware() {
  watch_.Reread();
  const uint64_t elapsed_ns = watch_.BeginLook();
  for (auto& [key, group] : open_) group.PaceHardware(elapsed_ns, watch_);
}

void CounterSet::AnswerAlarm() {
  if (!handler_.TakeAlarm()) return;
  watch_.Reread();
  KeepCounting(false);
}

void CounterSet::KeepCounting(bool restarts_all) {
  for (auto& [key, group] : open_) group.KeepCounting(watch_.limit(), restarts_all);
}

void CounterSet::Stop() {
  for (auto& [key, group] : open_) group.End(MonotonicNs());
  stopped_ns_ = MonotonicNs();
  handler_.EndTimeSlices(side_band_.cpus());
  for (auto& [key, group] : open_) group.Close();
  watch_.Reread();
}

// The kernel moves an uncore group to another CPU of its package, so that one stays open.
void CounterSet::CloseOn(int cpu, uint64_t until_ns) {
  ForEachOn(open_, cpu, [&](uint32_t index, CpuGroup& group) {
    if (groups_[index].HostPmu().kind == PmuKind::kUncore) return;
    group.End(until_ns);
    group.Close();
    queue_.Remove(cpu, index);
  });
}

absl::Status CounterSet::FollowHotplug() {
  // Counts are not scaled up for the time that a CPU was offline. A CPU that has gone is taken to
  // have gone at the previous check, and a new one to have come halfway between the two checks.
  const uint64_t last_look = std::exchange(looked_ns_, MonotonicNs());
  // A CPU may have gone offline and come back since the previous check. The only sign is that
  // time_enabled of its events has stopped.
  for (const int cpu : side_band_.FindStalledCpus()) {
    LogDebug(absl::StrCat("CPU ", cpu, " went offline"));
    CloseOn(cpu, last_look);
    side_band_.Unwatch(cpu);
  }
  ASSIGN_OR_RETURN(const CpuMap fresh, side_band_.WatchNewCpus());
  if (fresh.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const CpuMap online, machine_.ReadOnlineCpus());
  for (uint32_t index = 0; index < groups_.size(); ++index) {
    const Group& group = groups_[index];
    if (group.HostPmu().kind == PmuKind::kUncore) continue;
    // A software group that stands in for part of a hybrid CPU keeps to that part.
    const CpuMap& planned = group.members.front().cpus;
    for (const int cpu : Intersect(fresh, machine_.ReadPmuCpus(group.HostPmu().name, online))) {
      if (options_.cpus && !options_.cpus->contains(cpu)) continue;
      if (planned.contains(cpu) || !machine_.online().contains(cpu))
        RETURN_IF_ERROR(OpenOn(cpu, index));
    }
  }
  for (const int cpu : fresh) StartOn(cpu, MonotonicNs() - (last_look + looked_ns_) / 2);
  return absl::OkStatus();
}

absl::Status CounterSet::Resample() {
  for (const Group& group : groups_) RETURN_IF_ERROR(DescribeToBpf(group));
  for (auto& [key, group] : open_) group.Resample();
  return absl::OkStatus();
}

CounterSet::Corrections CounterSet::ReadBooks(std::vector<Event>& events) {
  std::vector<std::map<int, CpuGroup::Window>> windows(groups_.size());
  for (auto& [key, group] : open_) windows[key.second][key.first] = group.TakeWindow();
  std::map<EvselId, Event*> by_id;
  for (Event& event : events) by_id[event.id] = &event;
  const auto is_safe = [&](const Evsel& evsel) {
    return HasSafePeriod(evsel, options_.sampling, watch_.limit());
  };
  const ThrottleEffects throttles(
      side_band_.TakeThrottles(stopped_ns_ != 0 ? stopped_ns_ : MonotonicNs()), is_safe,
      {.limit = watch_.limit(), .stops_whole_groups = ThrottlesWholeGroups(), .has_timers = true});
  Corrections corrections;
  for (uint32_t index = 0; index < groups_.size(); ++index) {
    for (size_t member = 0; member < groups_[index].members.size(); ++member) {
      const auto event = by_id.find(groups_[index].members[member].id);
      if (event != by_id.end())
        ReadBooksOfMember(index, member, windows[index], throttles, *event->second, corrections);
    }
  }
  MarkSilentEvents(groups_, events);
  return corrections;
}

void CounterSet::ReadBooksOfMember(uint32_t index, size_t member,
                                   const std::map<int, CpuGroup::Window>& windows,
                                   const ThrottleEffects& throttles, Event& event,
                                   Corrections& corrections) {
  const Evsel& evsel = groups_[index].members[member];
  uint64_t running_ns = 0;
  uint64_t expected_ns = 0;
  for (const auto& [cpu, window] : windows) {
    const Books& books = window.members[member].books;
    const uint64_t stopped_ns =
        throttles.Enter(groups_[index], evsel, cpu, books.total, window.running_ns, event);
    // A clock's total has the time for which it was stopped; see CpuGroup::ReadTotals.
    const uint64_t counting_ns = window.running_ns - (evsel.IsClock() ? 0 : stopped_ns);
    running_ns += counting_ns;
    expected_ns += window.expected_ns;
    const bool scales = counting_ns != 0 && counting_ns < window.expected_ns && !evsel.snapshot &&
                        !evsel.IsCountedByBpf();
    const double factor =
        scales ? static_cast<double>(window.expected_ns) / static_cast<double>(counting_ns) : 1;
    if (scales) corrections.scaling.Set(cpu, event.id, factor);
    event.books += books;
    event.scaled_total += ScaleUp(books.total, factor);
    event.scaled_lost += ScaleUp(books.lost, factor);
    if (options_.only_totals)
      event.scaled_attributed =
          event.scaled_attributed.value_or(0) + ScaleUp(books.attributed, factor);
    corrections.exact_lost[event.id] += window.members[member].exact_lost;
  }
  if (evsel.IsCountedByBpf()) {
    event.coverage = 1;  // Its hook does not take turns with its group.
  } else if (running_ns != 0 || event.stopped_ns != 0) {
    event.coverage =
        std::min(1.0, static_cast<double>(running_ns) / static_cast<double>(expected_ns));
  } else {
    event.status = EventStatus::kNotCounted;
    event.reason = WhyItNeverRan(groups_[index], rotates_ && TakesTurns(index));
  }
}

}  // namespace pmuagent
