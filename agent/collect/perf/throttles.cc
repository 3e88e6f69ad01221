#include "agent/collect/perf/throttles.h"

#include <algorithm>

#include "agent/base/byte_reader.h"
#include "agent/collect/perf/perf_event.h"

namespace pmuagent {

std::optional<ThrottleRecord> ThrottleRecord::Parse(StringView bytes) {
  ByteReader reader(bytes);
  const uint32_t type = reader.Read<perf_event_header>().type;
  if (type != PERF_RECORD_THROTTLE && type != PERF_RECORD_UNTHROTTLE) return std::nullopt;
  const auto [time_ns, kernel_id, stream_id] = reader.Read<std::array<uint64_t, 3>>();
  const auto [pid, tid] = reader.Read<std::array<uint32_t, 2>>();
  return ThrottleRecord{type == PERF_RECORD_UNTHROTTLE, time_ns, kernel_id, stream_id, tid};
}

void ThrottleLog::Add(const Counter& counter, const ThrottleRecord& record) {
  End(record.stream_id, record.time_ns);
  if (record.ends) return;
  constexpr size_t kMostOpenStops = 1 << 16;
  if (open_.size() == kMostOpenStops) End(open_.begin()->first, record.time_ns);
  ++stops_[counter].count;
  open_[record.stream_id] = {counter, record.tid, record.time_ns, record.time_ns};
  streams_not_yet_overdue_.insert(record.stream_id);
  streams_by_thread_.emplace(record.tid, record.stream_id);
}

bool ThrottleLog::HasOutlastedATick(const OpenStop& stop, uint64_t time_ns) const {
  return time_ns > stop.began_ns + tick_ns_ + tick_ns_ / 4;
}

void ThrottleLog::End(uint64_t stream_id, uint64_t time_ns) {
  const auto entry = open_.extract(stream_id);
  if (!entry) return;
  const OpenStop& stop = entry.mapped();
  streams_by_thread_.erase({stop.tid, stream_id});
  streams_not_yet_overdue_.erase(stream_id);
  Stops& stops = stops_[stop.counter];
  stops.ns += time_ns - std::min(time_ns, stop.booked_ns);
  const auto [from_ns, to_ns] = restarts_[stop.counter];
  // Otherwise the task left the CPU before a tick, and its counter was restarted when it came back.
  const bool stayed_on_cpu =
      !HasOutlastedATick(stop, time_ns) || (from_ns <= time_ns && time_ns <= to_ns);
  stops.on_cpu_ns += stayed_on_cpu ? time_ns - std::min(time_ns, stop.began_ns) : tick_ns_ / 8;
}

std::set<ThrottleLog::Counter> ThrottleLog::TakeOverdue(uint64_t now_ns) {
  std::set<Counter> overdue;
  std::erase_if(streams_not_yet_overdue_, [&](uint64_t stream_id) {
    const OpenStop& stop = open_.at(stream_id);
    if (!HasOutlastedATick(stop, now_ns)) return false;
    overdue.insert(stop.counter);
    return true;
  });
  return overdue;
}

void ThrottleLog::EndAllOf(uint32_t tid, uint64_t time_ns) {
  for (auto entry = streams_by_thread_.lower_bound({tid, 0});
       entry != streams_by_thread_.end() && entry->first == tid;)
    End((entry++)->second, time_ns);
}

void ThrottleLog::EndAllOn(int cpu, uint64_t time_ns) {
  std::vector<uint64_t> streams;
  for (const auto& [stream_id, stop] : open_) {
    if (stop.counter.cpu == cpu) streams.push_back(stream_id);
  }
  for (const uint64_t stream_id : streams) End(stream_id, time_ns);
}

std::map<ThrottleLog::Counter, ThrottleLog::Stops> ThrottleLog::Take(uint64_t now_ns) {
  for (auto& [stream_id, stop] : open_) {
    if (now_ns > stop.booked_ns)
      stops_[stop.counter].ns += now_ns - std::exchange(stop.booked_ns, now_ns);
  }
  return std::exchange(stops_, {});
}

uint64_t ThrottleEffects::Enter(const Group& group, const Evsel& member, int cpu, uint64_t count,
                                uint64_t running_ns, Event& event) const {
  if (member.IsCountedByBpf()) return 0;
  // The clock goes on counting while its timer is stopped.
  EnterStops({member.id, cpu, true}, {&member}, member, count, running_ns, event);
  std::vector<const Evsel*> causes;
  for (const Evsel& cause : group.members) {
    if (CanBeThrottled(group, cause) && (facts_.stops_whole_groups || &cause == &member) &&
        !(facts_.has_timers && HasTimer(group, cause)))
      causes.push_back(&cause);
  }
  const Evsel& logger = facts_.stops_whole_groups ? group.members.front() : member;
  return EnterStops({logger.id, cpu}, causes, member, count, running_ns, event);
}

// A stop at a safe period comes in no burst, so scaling for it is about right, apart from the rest
// of the wake in which it came. All that is known of what any other has hidden is the fastest rate.
uint64_t ThrottleEffects::EnterStops(const ThrottleLog::Counter& logger,
                                     const std::vector<const Evsel*>& causes, const Evsel& member,
                                     uint64_t count, uint64_t running_ns, Event& event) const {
  const auto found = stops_.find(logger);
  if (found == stops_.end()) return 0;
  const ThrottleLog::Stops& stops = found->second;
  const bool is_safe =
      std::ranges::all_of(causes, [&](const Evsel* cause) { return is_safe_(*cause); });
  const uint64_t ns =
      std::min(running_ns, is_safe && facts_.counts_tasks ? stops.on_cpu_ns : stops.ns);
  const bool stops_at_each_overflow = facts_.limit.PerTick() == 1;
  // A slow clock is stopped on every idle CPU, and its total has that time all the same.
  if (member.IsClock() && is_safe && !stops_at_each_overflow) return ns;
  event.throttles += stops.count;
  event.stopped_ns += ns;
  if (member.IsClock()) return ns;
  double missed = member.rates.fastest * static_cast<double>(ns) / 1e9;
  if (is_safe && ns < running_ns) {
    // A CPU's clock may have stopped the group while there was nothing to count.
    const bool may_be_idle = !facts_.counts_tasks && std::ranges::any_of(causes, &Evsel::IsClock);
    const double error_of_scaling = may_be_idle ? 1 : 0.5;
    const uint64_t awake_ns = std::min(
        stops.on_cpu_ns, stops.count * facts_.limit.tick_ns / (stops_at_each_overflow ? 1 : 8));
    const double scaled_for =
        static_cast<double>(count) * static_cast<double>(ns) / static_cast<double>(running_ns - ns);
    const double if_busy =
        count == 0 ? 0 : member.rates.usual * static_cast<double>(awake_ns) / 1e9;
    missed = error_of_scaling * std::max(scaled_for, if_busy);
  }
  event.in_doubt += static_cast<uint64_t>(missed);
  return ns;
}

bool CanBeThrottled(const Group& group, const Evsel& member) {
  return RoleOf(group, member) == Role::kSamples && (member.IsHardware() || member.IsClock());
}

bool HasSafePeriod(const Evsel& evsel, const Sampling& usual, const OverflowLimit& limit) {
  return IsPacedByAgent(evsel, usual) || limit.Allows(evsel, SamplingOf(evsel, usual).period);
}

bool HasTimer(const Group& group, const Evsel& member) {
  return member.IsClock() && CanBeThrottled(group, member) && group.members.size() > 1;
}

void SetClocksApart(std::vector<Group>& groups) {
  for (size_t index = 0; index < groups.size(); ++index) {
    while (true) {
      Group& group = groups[index];
      const auto clock = std::ranges::find_if(group.members, [&](const Evsel& member) {
        return HasTimer(group, member) && !HasReadMembers(group, member);
      });
      if (clock == group.members.end()) break;
      Group alone{.members = {*clock}};
      group.members.erase(clock);
      groups.push_back(std::move(alone));
    }
  }
}

bool HasTwin(const Group& group, const Evsel& member) {
  return RoleOf(group, member) == Role::kSamples && member.hook == Hook::kNone &&
         member.pmu->kind == PmuKind::kSoftware && !member.IsClock();
}

bool LogsThrottles(const Group& group, const Evsel& member) {
  return RoleOf(group, member) == Role::kSamples ||
         (&member == &group.members.front() && SamplingLeader(group) != nullptr);
}

}  // namespace pmuagent
