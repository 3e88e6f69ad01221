#include "agent/perf/throttles.h"

#include <algorithm>

#include "agent/base/byte_reader.h"
#include "agent/perf/perf_event.h"

namespace pmuagent {

std::optional<ThrottleRecord> ThrottleRecord::Parse(StringView bytes) {
  ByteReader reader(bytes);
  const uint32_t type = reader.Read<perf_event_header>().type;
  if (type != PERF_RECORD_THROTTLE && type != PERF_RECORD_UNTHROTTLE) return std::nullopt;
  const auto [time_ns, kernel_id, stream_id] = reader.Read<std::array<uint64_t, 3>>();
  return ThrottleRecord{type == PERF_RECORD_UNTHROTTLE, time_ns, kernel_id, stream_id};
}

void ThrottleLog::Add(const Counter& counter, const ThrottleRecord& record) {
  constexpr size_t kMostOpenStops = 1 << 16;
  if (!record.ends) {
    ++stops_[counter].count;
    // A thread that exits while it is throttled leaves its stop open.
    if (open_.size() == kMostOpenStops) open_.erase(open_.begin());
    open_[record.stream_id] = {counter, record.time_ns};
  } else if (const auto stop = open_.extract(record.stream_id)) {
    const uint64_t ns = record.time_ns - std::min(record.time_ns, stop.mapped().since_ns);
    Stops& stops = stops_[stop.mapped().counter];
    stops.ns += ns;
    // A task that met no tick left the CPU soon, and its counter was restarted when it came back.
    stops.on_cpu_ns += ns <= tick_ns_ + tick_ns_ / 4 ? ns : tick_ns_ / 8;
  }
}

void ThrottleLog::EndAllOn(int cpu, uint64_t time_ns) {
  std::vector<uint64_t> streams;
  for (const auto& [stream_id, stop] : open_) {
    if (stop.counter.second == cpu) streams.push_back(stream_id);
  }
  for (const uint64_t stream_id : streams)
    Add({}, {.ends = true, .time_ns = time_ns, .stream_id = stream_id});
}

std::map<ThrottleLog::Counter, ThrottleLog::Stops> ThrottleLog::Take(uint64_t now_ns) {
  for (auto& [stream_id, stop] : open_) {
    if (now_ns > stop.since_ns)
      stops_[stop.counter].ns += now_ns - std::exchange(stop.since_ns, now_ns);
  }
  return std::exchange(stops_, {});
}

// A stop at a safe period comes in no burst, so scaling for it is about right, apart from the rest
// of the wake in which it came. All that is known of what any other has hidden is the fastest rate.
uint64_t ThrottleEffects::Enter(const Group& group, const Evsel& member, int cpu, uint64_t count,
                                uint64_t running_ns, Event& event) const {
  const Evsel& logger = facts_.stops_whole_groups ? group.members.front() : member;
  const auto found = stops_.find({logger.id, cpu});
  if (found == stops_.end() || member.IsCountedByBpf()) return 0;
  const ThrottleLog::Stops& stops = found->second;
  bool is_safe = true;
  bool has_clock = false;
  for (const Evsel& cause : group.members) {
    if (!CanBeThrottled(group, cause) || (!facts_.stops_whole_groups && &cause != &member))
      continue;
    is_safe &= is_safe_(cause);
    has_clock |= cause.IsClock();
  }
  const uint64_t ns =
      std::min(running_ns, is_safe && facts_.counts_tasks ? stops.on_cpu_ns : stops.ns);
  // A slow clock goes on ticking on an idle CPU, which is where it is stopped. There is nothing for
  // the others to count there.
  const bool stops_at_each_overflow = facts_.limit.PerTick() == 1;
  if (is_safe && has_clock && !stops_at_each_overflow) return member.IsClock() ? ns : 0;
  event.throttles += stops.count;
  event.stopped_ns += ns;
  if (member.IsClock()) return ns;
  double missed = member.rates.fastest * static_cast<double>(ns) / 1e9;
  if (is_safe && ns < running_ns) {
    constexpr double kErrorOfScaling = 0.5;
    const uint64_t awake_ns = std::min(
        stops.on_cpu_ns, stops.count * facts_.limit.tick_ns / (stops_at_each_overflow ? 1 : 8));
    const double scaled_for =
        static_cast<double>(count) * static_cast<double>(ns) / static_cast<double>(running_ns - ns);
    const double if_busy =
        count == 0 ? 0 : member.rates.usual * static_cast<double>(awake_ns) / 1e9;
    missed = kErrorOfScaling * std::max(scaled_for, if_busy);
  }
  event.in_doubt += static_cast<uint64_t>(missed);
  return ns;
}

bool CanBeThrottled(const Group& group, const Evsel& member) {
  return RoleOf(group, member) == Role::kSamples && (member.IsHardware() || member.IsClock());
}

bool LogsThrottles(const Group& group, const Evsel& member) {
  return RoleOf(group, member) == Role::kSamples ||
         (&member == &group.members.front() && SamplingLeader(group) != nullptr);
}

}  // namespace pmuagent
