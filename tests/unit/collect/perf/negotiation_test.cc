// Each probe stands in for a driver, with the rules of its source.
#include "agent/collect/perf/negotiation.h"

#include <gmock/gmock.h>

#include "agent/collect/perf/data_events.h"
#include "agent/collect/perf/perf_event.h"
#include "agent/plan/events/planner.h"
#include "agent/plan/metrics/metric_planner.h"
#include "agent/profile/analysis/metric_columns.h"
#include "tests/unit/plan/events/described_machines.h"

namespace pmuagent {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;

using Attrs = std::vector<perf_event_attr>;

using Driver = std::function<int(const Attrs&)>;

AcceptedPlan Agree(const Machine& machine, const Plan& plan, const Driver& driver,
                   const CounterOptions& options = {}) {
  const auto probe = [&](const Group& group, int) {
    Attrs attrs;
    for (const Evsel& member : group.members) attrs.push_back(AttrOf(group, member, {}));
    return driver(attrs);
  };
  return Negotiate(machine, plan, options, probe).value();
}

AcceptedPlan Agree(const DescribedMachine& machine, const std::string& spec, const Driver& driver) {
  return Agree(*machine, PlanEvents(*machine, {spec}, false).value(), driver);
}

int AcceptsAll(const Attrs& /*group*/) { return 0; }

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
  excluded.reserve(accepted.groups.size());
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

// The rule of intel_pmu_hw_config, which holds for the large cores only.
int WantsAuxiliaryEvent(const Attrs& group) {
  bool has_it = false;
  for (const perf_event_attr& attr : group) {
    if (attr.config == 0x1cd && (attr.sample_type & PERF_SAMPLE_DATA_SRC) != 0 && !has_it)
      return ENODATA;
    has_it |= attr.config == 0x8203;
  }
  return 0;
}

TEST(Negotiation, MemLoadsOpensBehindItsAuxiliaryEvent) {
  const DescribedMachine machine("alderlake");
  for (const char* spec : {"mem-loads", "{mem-loads-aux,mem-loads}", "{mem-loads,mem-loads-aux}",
                           "{cpu_core/mem-stores/,cpu_core/mem-loads,ldlat=30/}:W"}) {
    SCOPED_TRACE(spec);
    Plan plan = PlanEvents(*machine, {spec}, false).value();
    ASSERT_TRUE(AskForDataAddresses(*machine, plan).ok());
    const AcceptedPlan accepted = Agree(*machine, plan, WantsAuxiliaryEvent);
    for (const Event& event : accepted.events) {
      EXPECT_EQ(event.status, EventStatus::kOk) << event.name << ": " << event.reason;
      EXPECT_EQ(event.precise_ip, absl::StrContains(event.name, "aux") ? 0 : 3) << event.name;
    }
  }
}

TEST(DataAddresses, OnlyEventsThatHaveOneAreAccepted) {
  for (const auto& [name, spec, has_one] : {std::tuple{"icelake-server", "cycles:pp", false},
                                            {"icelake-server", "cache-misses", false},
                                            {"icelake-server", "mem-stores", true},
                                            {"icelake-server", "r20d1", true},
                                            {"zen", "cache-misses:P", false},
                                            {"zen", "ibs_op//", true},
                                            {"zen", "cycles", true},
                                            {"neoverse", "cycles:pp", false}}) {
    const DescribedMachine machine(name);
    Plan plan = PlanEvents(*machine, {spec}, false).value();
    EXPECT_EQ(AskForDataAddresses(*machine, plan).ok(), has_one) << name << " " << spec;
  }
}

TEST(Negotiation, GravitonsFiveCountersSplitTopdownInTwo) {
  Machine machine = Machine::Read(DescribedMachine("neoverse").root()).value();
  ASSERT_TRUE(machine.Override("0x410fd400", "").ok());
  Plan plan;
  ASSERT_TRUE(PlanMetrics(machine, {"topdown"}, {}, plan).ok());
  const AcceptedPlan accepted = Agree(machine, plan, [](const Attrs& group) {
    constexpr uint64_t kCycles = 0x11;
    return group.size() - std::ranges::count(group, kCycles, &perf_event_attr::config) > 5 ? EINVAL
                                                                                           : 0;
  });
  ASSERT_THAT(accepted.groups, testing::SizeIs(2));
  EXPECT_THAT(accepted.groups[0].members, testing::SizeIs(6));
  EXPECT_THAT(accepted.events, Each(Field(&Event::status, EventStatus::kOk)));
}

// The IPC and the retiring share of a target that has counted a million of each event that counts.
std::vector<std::optional<double>> MetricsOn(const Machine& machine,
                                             const CounterOptions& options) {
  Plan plan;
  Profile profile{.metrics = PlanMetrics(machine, {"ipc,retiring"}, {}, plan).value()};
  profile.events = Agree(machine, plan, AcceptsAll, options).events;
  Columns counts;
  for (const Event& event : profile.events) {
    if (event.Counted()) counts.Add(event.id, {1'000'000, 1000});
  }
  return {MetricColumn(profile, profile.metrics[0], counts).In(counts).value,
          MetricColumn(profile, profile.metrics[1], counts).In(counts).value};
}

TEST(Negotiation, AKindOfCoreThatIsNotInUseLeavesMetricsWhole) {
  const DescribedMachine machine("alderlake");
  EXPECT_THAT(MetricsOn(*machine, {.cpus = CpuMap{0, 1}}), ElementsAre(1, 1));
  // An E-core has five slots in a cycle.
  EXPECT_THAT(MetricsOn(*machine, {.cpus = CpuMap{16}}), ElementsAre(1, 0.2));

  std::ofstream(machine.root() + "/bus/event_source/devices/cpu_atom/cpus") << "\n";
  std::ofstream(machine.root() + "/devices/system/cpu/online") << "0-15\n";
  const Machine large_only = Machine::Read(machine.root()).value();
  EXPECT_THAT(MetricsOn(large_only, {}), ElementsAre(1, 1));
  const AcceptedPlan accepted =
      Agree(large_only, PlanEvents(large_only, {"{cycles,cpu-clock},mem-loads"}, false).value(),
            AcceptsAll);
  EXPECT_THAT(accepted.events, testing::SizeIs(3));
  EXPECT_THAT(accepted.events, Each(Field(&Event::status, EventStatus::kOk)));
}

}  // namespace
}  // namespace pmuagent
