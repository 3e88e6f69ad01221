// Keeps the books of the time for which the kernel has stopped counters. A throttled counter's
// time_running goes on, so only the THROTTLE and UNTHROTTLE records in its ring tell of that time.
#pragma once

#include <functional>
#include <map>

#include "agent/perf/overflow_limit.h"
#include "agent/profile/profile.h"

namespace pmuagent {

struct ThrottleRecord {
  bool ends = false;
  uint64_t time_ns = 0;
  uint64_t kernel_id = 0;  // Of the event that was opened.
  uint64_t stream_id = 0;  // Of that event, or of the copy that a child has inherited.

  // Nothing for a record of another type.
  static std::optional<ThrottleRecord> Parse(StringView bytes);
};

// Pairs the records up. It is not safe for two threads at once.
class ThrottleLog {
 public:
  using Counter = std::pair<EvselId, int>;  // With its CPU.
  struct Stops {
    uint64_t count = 0;
    uint64_t ns = 0;
    uint64_t on_cpu_ns = 0;  // For a task's counter, about how much of that the task was running.
  };

  explicit ThrottleLog(uint64_t tick_ns) : tick_ns_(tick_ns) {}

  void Add(const Counter& counter, const ThrottleRecord& record);
  // No record will end the stops on that CPU: it has gone, or its ring has lost records.
  void EndAllOn(int cpu, uint64_t time_ns);
  // Since the last call. A stop that goes on is shared between this call and the next.
  std::map<Counter, Stops> Take(uint64_t now_ns);

 private:
  struct OpenStop {
    Counter counter;
    uint64_t since_ns;
  };

  const uint64_t tick_ns_;
  std::map<uint64_t, OpenStop> open_;  // By stream id.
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
  };

  ThrottleEffects(std::map<ThrottleLog::Counter, ThrottleLog::Stops> stops, IsSafe is_safe,
                  const Facts& facts)
      : stops_(std::move(stops)), is_safe_(std::move(is_safe)), facts_(facts) {}

  // Adds to `event` the stops of its counter on one CPU, which has gained `count` in `running_ns`.
  // Returns the part of that time in which it did not count.
  uint64_t Enter(const Group& group, const Evsel& member, int cpu, uint64_t count,
                 uint64_t running_ns, Event& event) const;

 private:
  std::map<ThrottleLog::Counter, ThrottleLog::Stops> stops_;
  IsSafe is_safe_;
  Facts facts_;
};

// Other software events are not throttled, since they overflow once at a time.
bool CanBeThrottled(const Group& group, const Evsel& member);
// Whether the kernel may write a member's throttles to a ring.
bool LogsThrottles(const Group& group, const Evsel& member);

}  // namespace pmuagent
