// Top-down without the vendors' tables. tests/peers/tables_test.py compares it with them.
#include <gmock/gmock.h>

#include "agent/plan/metrics/metric_planner.h"
#include "tests/unit/plan/events/described_machines.h"

namespace pmuagent {
namespace {

using testing::Contains;
using testing::Each;
using testing::Not;

std::vector<Evsel> PlannedFor(const Machine& machine, const std::string& metrics, MetricUse use) {
  Plan plan;
  const auto planned = PlanMetrics(machine, {metrics}, {use}, plan);
  EXPECT_TRUE(planned.ok()) << planned.status();
  std::vector<Evsel> evsels;
  for (const auto& group : plan.groups)
    evsels.insert(evsels.end(), group.members.begin(), group.members.end());
  return evsels;
}

// Intel's driver takes the event 0 with a umask from 0x80 on for a `topdown-*` event.
MATCHER(IsTopdownEvent, "") { return (arg.config[0] & 0x80ff) == 0x8000; }

TEST(Topdown, IntelsOwnEventsAreOnlyCountedAndFollowSlots) {
  const DescribedMachine machine("icelake-server");
  EXPECT_THAT(PlannedFor(*machine, "topdown", MetricUse::kSampling), Each(Not(IsTopdownEvent())));
  const std::vector<Evsel> counted = PlannedFor(*machine, "topdown1", MetricUse::kCounting);
  EXPECT_THAT(counted, Contains(IsTopdownEvent()));
  EXPECT_EQ(counted.at(0).config[0], 0x400);
}

TEST(Topdown, EveryKindOfCoreHasItsFormulas) {
  for (const char* id : {"GenuineIntel-6-55-4", "GenuineIntel-6-6A-6", "GenuineIntel-6-AD-1",
                         "GenuineIntel-6-97-2", "GenuineIntel-6-AA-4", "AuthenticAMD-25-11-1",
                         "AuthenticAMD-26-2-1", "0x410fd490", "0x410fd400", "0x410fd4f0"}) {
    Machine machine = Machine::Read(DescribedMachine("zen").root()).value();
    ASSERT_TRUE(machine.Override(id, "").ok()) << id;
    EXPECT_GE(PlannedFor(machine, "topdown", MetricUse::kSampling).size(), 5) << id;
  }
}

TEST(MetricPlanner, FormulasShareAnEvent) {
  const DescribedMachine machine("skylake-client");
  EXPECT_EQ(PlannedFor(*machine, "ipc,cpi,branch_mpki", MetricUse::kSampling).size(), 3);
}

}  // namespace
}  // namespace pmuagent
