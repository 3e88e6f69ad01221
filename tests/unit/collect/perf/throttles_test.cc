#include "agent/collect/perf/throttles.h"

#include <gmock/gmock.h>

#include "agent/plan/events/planner.h"
#include "tests/unit/plan/events/described_machines.h"

namespace pmuagent {
namespace {

TEST(ThrottleLog, AStopThatSpansWindowsIsSharedBetweenThem) {
  ThrottleLog log(4000);
  log.Add({1, 0}, {.time_ns = 1000, .stream_id = 7});
  log.Add({1, 0}, {.ends = true, .time_ns = 1500, .stream_id = 7});
  log.Add({1, 0}, {.time_ns = 9000, .stream_id = 7});
  const ThrottleLog::Stops first = log.Take(20'000).at({1, 0});
  EXPECT_EQ(first.count, 2);
  EXPECT_EQ(first.ns, 11'500);
  EXPECT_EQ(first.on_cpu_ns, 500);
  log.EndAllOn(0, 26'000);
  EXPECT_EQ(log.Take(30'000).at({1, 0}).ns, 6000);
  EXPECT_THAT(log.Take(40'000), testing::IsEmpty());
}

TEST(ThrottleLog, ALongStopWasOnTheCpuOnlyIfTheAgentsRestartEndsIt) {
  ThrottleLog log(4000);
  log.Add({1, 0}, {.time_ns = 1000, .stream_id = 7});
  log.Add({1, 0}, {.time_ns = 2000, .stream_id = 8});
  EXPECT_THAT(log.TakeOverdue(5000), testing::IsEmpty());
  EXPECT_THAT(log.TakeOverdue(30'000), testing::ElementsAre(ThrottleLog::Counter{1, 0}));
  EXPECT_THAT(log.TakeOverdue(30'500), testing::IsEmpty());
  log.NoteRestart({1, 0}, 30'900, 31'100);
  log.Add({1, 0}, {.ends = true, .time_ns = 31'000, .stream_id = 7});
  EXPECT_EQ(log.Take(32'000).at({1, 0}).on_cpu_ns, 30'000);
  log.Add({1, 0}, {.ends = true, .time_ns = 90'000, .stream_id = 8});
  EXPECT_LT(log.Take(100'000).at({1, 0}).on_cpu_ns, 4000);
}

TEST(ThrottleLog, AStopEndsWithItsThread) {
  ThrottleLog log(4000);
  log.Add({1, 0}, {.time_ns = 1000, .stream_id = 7, .tid = 50});
  log.EndAllOf(51, 1200);
  log.EndAllOf(50, 1500);
  EXPECT_EQ(log.Take(20'000).at({1, 0}).ns, 500);
  EXPECT_THAT(log.Take(40'000), testing::IsEmpty());
}

class Throttles : public testing::Test {
 protected:
  // The events of the group after a second in which the first was stopped for so long.
  std::vector<Event> After(const std::string& spec, uint64_t stopped_ns, bool is_safe,
                           bool stops_whole_groups, bool is_timer = false) const {
    const Group group = PlanEvents(*machine_, {spec}, false).value().groups.at(0);
    const ThrottleEffects effects(
        {{{0, 0, is_timer}, {1, stopped_ns}}}, [&](auto&) { return is_safe; },
        {.stops_whole_groups = stops_whole_groups, .has_timers = is_timer});
    std::vector<Event> events;
    for (const Evsel& member : group.members) {
      Event& event = events.emplace_back(Event{.scaled_total = 1'000'000'000});
      effects.Enter(group, member, 0, event.scaled_total, kNsPerSecond, event);
    }
    return events;
  }

  const DescribedMachine machine_{"skylake-client"};
};

TEST_F(Throttles, FromLinux616OnASiblingStopsWithItsLeader) {
  const std::vector<Event> before = After("{cycles,instructions}", 20 * kNsPerMs, false, false);
  EXPECT_TRUE(before[0].IsSkewed());
  EXPECT_EQ(before[1].stopped_ns, 0);
  const std::vector<Event> since = After("{cycles,instructions}", 20 * kNsPerMs, false, true);
  EXPECT_TRUE(since[1].IsSkewed());
  EXPECT_EQ(since[1].stopped_ns, 20 * kNsPerMs);
}

TEST_F(Throttles, AtASafePeriodOnlyALongStopSkews) {
  EXPECT_FALSE(After("cycles", 20 * kNsPerMs, true, false)[0].IsSkewed());
  EXPECT_TRUE(After("cycles", 200 * kNsPerMs, true, false)[0].IsSkewed());
}

TEST_F(Throttles, AClockKeepsItsTotalAndASlowOneIsNotReported) {
  const std::vector<Event> fast = After("{cpu-clock,cycles}", 500 * kNsPerMs, false, true);
  EXPECT_FALSE(fast[0].IsSkewed());
  EXPECT_TRUE(fast[1].IsSkewed());
  EXPECT_EQ(After("cpu-clock", kNsPerMs, true, true)[0].throttles, 0);
}

TEST_F(Throttles, AClockStopsItsGroupUnlessItHasATimer) {
  EXPECT_EQ(After("{cpu-clock,cycles}", kNsPerMs, true, true)[1].stopped_ns, kNsPerMs);
  const std::vector<Event> timed = After("{cpu-clock,cycles}", 500 * kNsPerMs, false, true, true);
  EXPECT_EQ(timed[0].stopped_ns, 500 * kNsPerMs);
  EXPECT_EQ(timed[1].stopped_ns, 0);
}

TEST_F(Throttles, AClockIsSetApartUnlessItReadsItsGroup) {
  std::vector<Group> groups =
      PlanEvents(*machine_, {"{cpu-clock,cycles,task-clock},{cpu-clock,faults}:S"}, false)
          .value()
          .groups;
  SetClocksApart(groups);
  std::vector<std::vector<EvselId>> ids;
  for (const Group& group : groups) {
    ids.emplace_back();
    for (const Evsel& member : group.members) ids.back().push_back(member.id);
  }
  EXPECT_EQ(ids, (std::vector<std::vector<EvselId>>{{1}, {3, 4}, {0}, {2}}));
}

}  // namespace
}  // namespace pmuagent
