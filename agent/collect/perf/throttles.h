// Keeps the books of the time for which the kernel has stopped counters. A throttled counter's
// time_running goes on, so only the THROTTLE and UNTHROTTLE records in its ring tell of that time.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "agent/collect/perf/options.h"
#include "agent/collect/perf/overflow_limit.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

struct ThrottleRecord {
  bool ends = false;
  uint64_t time_ns = 0;
  uint64_t kernel_id = 0;  // Of the event that was opened.
  uint64_t stream_id = 0;  // Of that event, or of the copy that a child has inherited.
  uint32_t tid = 0;        // Only if the event counts some tasks, and its records say which.

  // Nothing for a record of another type.
  static std::optional<ThrottleRecord> Parse(StringView bytes);
};

// Pairs the records up. It is not safe for two threads at once.
class ThrottleLog {
 public:
  struct Counter {
    EvselId id = 0;
    int cpu = 0;
    bool is_timer = false;  // See HasTimer.

    auto operator<=>(const Counter&) const = default;
  };
  struct Stops {
    uint64_t count = 0;
    uint64_t ns = 0;
    uint64_t on_cpu_ns = 0;  // For a task's counter, about how much of that the task was running.
  };

  explicit ThrottleLog(uint64_t tick_ns) : tick_ns_(tick_ns) {}

  void Add(const Counter& counter, const ThrottleRecord& record);
  // The agent has restarted the counter between these times. That ends only the stops of tasks that
  // are on the CPU, and those have not left it since: coming back would have restarted them.
  void NoteRestart(const Counter& counter, uint64_t from_ns, uint64_t to_ns) {
    restarts_[counter] = {from_ns, to_ns};
  }
  // No record will end these stops: the thread or the CPU has gone, or the ring has lost records.
  void EndAllOf(uint32_t tid, uint64_t time_ns);
  void EndAllOn(int cpu, uint64_t time_ns);

  // The counters with a stop that the next tick has not ended. Each stop is reported once.
  std::set<Counter> TakeOverdue(uint64_t now_ns);
  // Since the last call. A stop that goes on is shared between this call and the next.
  std::map<Counter, Stops> Take(uint64_t now_ns);

 private:
  struct OpenStop {
    Counter counter;
    uint32_t tid;
    uint64_t began_ns;
    uint64_t booked_ns;  // Earlier calls of Take have had its time until then.
  };

  bool HasOutlastedATick(const OpenStop& stop, uint64_t time_ns) const;
  void End(uint64_t stream_id, uint64_t time_ns);

  const uint64_t tick_ns_;
  std::map<uint64_t, OpenStop> open_;  // By stream id.
  std::set<std::pair<uint32_t, uint64_t>> streams_by_thread_;
  std::set<uint64_t> streams_not_yet_overdue_;
  std::map<Counter, std::pair<uint64_t, uint64_t>> restarts_;
  std::map<Counter, Stops> stops_;
};

// Works out what a window's stops have done to each event.
class ThrottleEffects {
 public:
  // Whether the period of a member that samples cannot overflow too often. Such a counter is only
  // stopped on a CPU that takes no ticks, or at the lowest limit.
  using IsSafe = std::function<bool(const Evsel&)>;
  struct Facts {
    OverflowLimit limit;
    bool stops_whole_groups = false;
    bool counts_tasks = false;  // A stop then also lasts while its task is off the CPU.
    bool has_timers = false;    // See HasTimer.
  };

  ThrottleEffects(std::map<ThrottleLog::Counter, ThrottleLog::Stops> stops, IsSafe is_safe,
                  const Facts& facts)
      : stops_(std::move(stops)), is_safe_(std::move(is_safe)), facts_(facts) {}

  // Adds to `event` the stops of its counter on one CPU, which has gained `count` in `running_ns`.
  // Returns the part of that time in which it did not count.
  uint64_t Enter(const Group& group, const Evsel& member, int cpu, uint64_t count,
                 uint64_t running_ns, Event& event) const;

 private:
  uint64_t EnterStops(const ThrottleLog::Counter& logger, const std::vector<const Evsel*>& causes,
                      const Evsel& member, uint64_t count, uint64_t running_ns, Event& event) const;

  std::map<ThrottleLog::Counter, ThrottleLog::Stops> stops_;
  IsSafe is_safe_;
  Facts facts_;
};

// Other software events are not throttled, since they overflow once at a time.
bool CanBeThrottled(const Group& group, const Evsel& member);
// Whether a member that samples cannot overflow too often, where the agent can change its period.
bool HasSafePeriod(const Evsel& evsel, const Sampling& usual, const OverflowLimit& limit);
// A clock goes on overflowing on an idle CPU, which takes no ticks, so it is throttled at any
// period. From Linux 6.16 on, that would stop its group. So with BPF a clock that has a group only
// counts, and its overflows come from a timer: a second clock, outside the group.
bool HasTimer(const Group& group, const Evsel& member);
// Without BPF, such a clock gets a group of its own, unless its samples read other members.
void SetClocksApart(std::vector<Group>& groups);
// A software event whose period is raised from 1 overflows twice at once, and in a burst the kernel
// then throttles it. Only disabling it meanwhile prevents that. So with BPF it too only counts, and
// its overflows come from a twin: a second such event, outside the group, which can pause.
bool HasTwin(const Group& group, const Evsel& member);
// Whether the kernel may write a member's throttles to a ring.
bool LogsThrottles(const Group& group, const Evsel& member);

}  // namespace pmuagent
