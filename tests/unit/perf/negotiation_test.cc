// Each probe stands in for a driver, with the rules of its source.
#include "agent/perf/negotiation.h"

#include <gmock/gmock.h>

#include "agent/events/planner.h"
#include "agent/perf/perf_event.h"
#include "tests/unit/events/described_machines.h"

namespace pmuagent {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;

using Attrs = std::vector<perf_event_attr>;

AcceptedPlan Agree(const DescribedMachine& machine, const std::string& spec,
                   const std::function<int(const Attrs&)>& driver) {
  const auto probe = [&](const Group& group, int) {
    Attrs attrs;
    for (const Evsel& member : group.members) attrs.push_back(AttrOf(group, member, {}));
    return driver(attrs);
  };
  return Negotiate(*machine, PlanEvents(*machine, {spec}, false).value(), {}, probe).value();
}

std::vector<int> PrecisionsOf(const AcceptedPlan& accepted) {
  std::vector<int> levels;
  levels.reserve(accepted.events.size());
  for (const Event& event : accepted.events)
    levels.push_back(event.Counted() ? event.precise_ip : -1);
  return levels;
}

TEST(Negotiation, TheNextMemberLeadsAtTheHighestPrecisionThatOpens) {
  const DescribedMachine machine("skylake-client");
  const AcceptedPlan accepted = Agree(machine, "{bus-cycles,cycles:P}:D", [](const Attrs& group) {
    if (group.back().config == PERF_COUNT_HW_BUS_CYCLES) return ENOENT;
    return group.back().precise_ip > 2 ? EINVAL : 0;
  });
  EXPECT_EQ(accepted.events[0].status, EventStatus::kUnsupported);
  EXPECT_TRUE(accepted.groups[0].pinned);
  EXPECT_EQ(accepted.groups[0].members[0].id, 1);
  EXPECT_EQ(accepted.groups[0].members[0].precise_ip, 2);
}

TEST(Negotiation, AlderLakeHasOneCounterForTheHighestPrecision) {
  const DescribedMachine machine("alderlake");
  const auto driver = [](const Attrs& group) {
    int most_precise = 0;
    for (const perf_event_attr& attr : group) {
      // mem-loads exists only as a precise event.
      if (attr.config == 0x1cd && attr.precise_ip == 0) return EINVAL;
      most_precise += attr.precise_ip == 3 ? 1 : 0;
    }
    return most_precise > 1 ? EINVAL : 0;
  };
  EXPECT_THAT(PrecisionsOf(Agree(machine, "{cycles,cache-misses}:P,branches:P", driver)),
              ElementsAre(2, 2, 2, 2, 3, 3));
  EXPECT_THAT(PrecisionsOf(Agree(machine, "{cpu_core/cycles/,cpu_core/r1cd/}:P", driver)),
              ElementsAre(2, 2));
}

TEST(Negotiation, OnAmdAPreciseEventLeavesItsGroupsPmu) {
  const DescribedMachine machine("zen");
  const auto driver = [](const Attrs& group) {
    for (const perf_event_attr& attr : group) {
      if (attr.precise_ip == 0) continue;
      if (attr.precise_ip > 2) return EOPNOTSUPP;
      if (attr.config != PERF_COUNT_HW_CPU_CYCLES) return ENOENT;
      if (attr.exclude_guest != 0 || attr.sample_period % 16 != 0 || group.size() > 1)
        return EINVAL;
    }
    return 0;
  };
  const AcceptedPlan accepted =
      Agree(machine, "{cycles,cache-misses}:P,cycles/period=999/P", driver);
  EXPECT_THAT(PrecisionsOf(accepted), ElementsAre(0, 0, 2));
  EXPECT_TRUE(accepted.events[0].excludes_guests);
  EXPECT_FALSE(accepted.events[2].excludes_guests);
  EXPECT_THAT(Agree(machine, "{cycles:pp,cache-misses}", driver).events[1].reason,
              HasSubstr("use :P"));
  EXPECT_THAT(PrecisionsOf(Agree(machine, "{cycles:pp,cache-misses}:W", driver)),
              ElementsAre(2, 0));
}

TEST(Negotiation, BigLittleOnLinux61TakesNeitherAPmuTypeNorExcludeIdle) {
  const DescribedMachine machine("big-little");
  const AcceptedPlan accepted = Agree(machine, "{cycles,cache-misses}:I", [](const Attrs& group) {
    if (group.back().type != PERF_TYPE_HARDWARE) return 0;
    if (group.back().config >> PERF_PMU_TYPE_SHIFT != 0) return ENOENT;
    return group.back().exclude_idle != 0 ? EOPNOTSUPP : 0;
  });
  EXPECT_THAT(accepted.events, testing::SizeIs(4));
  EXPECT_THAT(accepted.events, Each(Field(&Event::status, EventStatus::kOk)));
  EXPECT_THAT(accepted.events, Each(Field(&Event::excludes_guests, true)));
  EXPECT_THAT(accepted.warnings, testing::IsEmpty());
  EXPECT_EQ(accepted.events[3].name, "armv8_cortex_a72/cache-misses/I");
  EXPECT_EQ(accepted.events[3].cpus, "4-5");
}

TEST(Negotiation, OnlyACorePmuLeavesGuestsOutByDefault) {
  const DescribedMachine machine("icelake-server");
  const AcceptedPlan accepted =
      Agree(machine, "cycles,cycles:G,cycles:GH,imc_0/cas_count_read/,msr/tsc/",
            [](const Attrs&) { return 0; });
  std::vector<bool> excluded;
  for (const Group& group : accepted.groups)
    excluded.push_back(AttrOf(group, group.members[0], {}).exclude_guest != 0);
  EXPECT_THAT(excluded, ElementsAre(true, false, false, false, false));
  EXPECT_EQ(accepted.events[0].name, "cycles");
}

TEST(Negotiation, AGenericEventSaysWhatItCountsOnThisCpu) {
  for (const auto& [name, cache] : {std::pair{"skylake-client", "last-level"},
                                    {"zen", "the L2"},
                                    {"neoverse", "the L1 data"}}) {
    const DescribedMachine machine(name);
    const AcceptedPlan accepted = Agree(machine, "cache-misses,r3", [](const Attrs&) { return 0; });
    EXPECT_THAT(accepted.events[0].description, HasSubstr(cache));
    EXPECT_EQ(accepted.events[1].description, "");
  }
}

}  // namespace
}  // namespace pmuagent
