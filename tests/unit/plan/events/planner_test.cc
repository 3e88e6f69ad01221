#include "agent/plan/events/planner.h"

#include <random>

#include <gmock/gmock.h>

#include "agent/formats/codecs/json.h"
#include "agent/formats/codecs/plan_json.h"
#include "agent/render/text/plan_report.h"
#include "tests/unit/plan/events/described_machines.h"

namespace pmuagent {
namespace {

using nlohmann::json;
using testing::HasSubstr;

std::vector<std::vector<std::string>> Cases() {
  std::vector<std::vector<std::string>> rows;
  std::ifstream lines(FIXTURES "/event-cases.tsv");
  for (std::string line; std::getline(lines, line);) rows.push_back(absl::StrSplit(line, '\t'));
  return {rows.begin() + 1, rows.end()};
}

// Absent fields are zero; names, periods and frequencies count only where the case has them.
bool IsAsExpected(const json& actual, const json& expected) {
  json wanted = {{"config1", "0x0"}, {"config2", "0x0"}};
  for (const char* field : {"exclude_user", "exclude_kernel", "exclude_hv", "exclude_idle",
                            "exclude_host", "precise_ip", "pinned", "exclusive", "bp_type"}) {
    wanted[field] = nullptr;
  }
  wanted.update(expected);
  for (const auto& field : wanted.items()) {
    if (actual.value(field.key(), json()) != field.value()) return false;
  }
  return true;
}

TEST(Planner, EveryCaseHolds) {
  std::map<std::string, DescribedMachine> machines;
  ASSERT_GT(Cases().size(), 150);
  for (const auto& row : Cases()) {
    SCOPED_TRACE(row[0] + ": " + row[1]);
    const auto plan =
        PlanEvents(*machines.try_emplace(row[0], row[0]).first->second, {row[1]}, false);
    const json expected = json::parse(row[2]);
    EXPECT_EQ(absl::IsInvalidArgument(plan.status()), expected.contains("error")) << plan.status();
    if (!plan.ok() || expected.contains("error")) continue;
    const json groups = json::parse(FormatPlanJson(*plan))["groups"];
    EXPECT_EQ(groups.size(), expected["groups"].size());
    for (const json& wanted : expected["groups"]) {
      EXPECT_TRUE(std::any_of(groups.begin(), groups.end(),
                              [&](const json& group) {
                                return std::equal(group.begin(), group.end(), wanted.begin(),
                                                  wanted.end(), IsAsExpected);
                              }))
          << wanted << " is not in " << groups;
    }
  }
}

TEST(Planner, ASplitWarnsOnceHoweverManyUnits) {
  const DescribedMachine machine("icelake-server");
  const std::string spec = "{cycles,imc/cas_count_read/,instructions,cha/event=1/}";
  const Plan plan = *PlanEvents(*machine, {spec}, false);
  EXPECT_EQ(plan.groups.size(), 1 + 8 + 16);
  EXPECT_THAT(plan.warnings, testing::ElementsAre(AllOf(HasSubstr("cycles (cpu, cpus 0-63)"),
                                                        HasSubstr("cpus 0,16"))));
  EXPECT_FALSE(PlanEvents(*machine, {spec}, true).ok());
  EXPECT_TRUE(PlanEvents(*machine, {"{imc/cas_count_read/,imc/cas_count_write/}"}, true).ok());
}

TEST(Planner, NamesAreUniqueAndErrorsPointAtTheirPlace) {
  const DescribedMachine machine("alderlake");
  const Plan plan = *PlanEvents(*machine, {" { CYCLES , faults }:uSD\r"}, false);
  EXPECT_EQ(plan.groups[1].members[0].name, "cpu_atom/cycles/u");
  EXPECT_EQ(plan.groups[1].members[1].name, "faults:u#2");
  EXPECT_THAT(std::string(PlanEvents(*machine, {"{cs,cache-mises}"}, false).status().message()),
              AllOf(HasSubstr("column 5"), HasSubstr("did you mean cache-misses?")));
}

TEST(Planner, AmdFieldsAndVendorNames) {
  const DescribedMachine zen("zen");
  const Plan plan = *PlanEvents(*zen, {"cpu/event=0x28f,umask=3/,ibs_op/cnt_ctl/"}, false);
  EXPECT_EQ(plan.groups[0].members[0].config[0], 0x20000038f);
  EXPECT_EQ(FormatCpuMap(plan.groups[1].members[0].cpus), "0-1,4,6");
  EXPECT_EQ((*zen).FindPmu("ibs_op")->capabilities.Find("zen4_ibs_extensions"), "1");
  EXPECT_FALSE(PlanEvents(*zen, {"amd/event=1/"}, false).ok());
  EXPECT_FALSE(PlanEvents(*zen, {"skl::mem_load_retired:l3_miss"}, false).ok());
#ifdef __x86_64__
  // Intel's tables give event 0xd1, umask 0x20.
  const DescribedMachine skylake("skylake-client");
  EXPECT_EQ(
      PlanEvents(*skylake, {"mem_load_retired.l3_miss:u"}, false)->groups[0].members[0].config[0] &
          0xffff,
      0x20d1);
  EXPECT_EQ(
      PlanEvents(*skylake, {"inst_retired.any/cmask=1/"}, false)->groups[0].members[0].config[0] &
          0xff00ffff,
      0x10000c0);
#endif
}

TEST(Planner, TermsAndModifiersAreNeverMisapplied) {
  const DescribedMachine machine("icelake-server");
  EXPECT_EQ(PlanEvents(*machine, {"cpu/cycles,cmask=1/"}, false)->groups[0].members[0].config[0],
            0x100003c);
  EXPECT_TRUE(PlanEvents(*machine, {"topdown-retiring:D"}, false)->groups[0].pinned);
  for (const char* spec :
       {"cpu/L1-dcache-loads,umask=1/", "cycles/time=2/", "cycles/branch_type=bogus/", "r0x1a8"}) {
    EXPECT_FALSE(PlanEvents(*machine, {spec}, false).ok()) << spec;
  }
}

TEST(Planner, NoStringCrashesAndEveryPlanCanOpen) {
  const DescribedMachine machine("alderlake");
  const auto cases = Cases();
  const std::string alphabet("{}<>,/:='*[]?!-_.@ 0xrupWD\xff\0", 28);
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string spec = cases[random() % cases.size()][1] + "," + cases[random() % cases.size()][1];
    for (auto edits = random() % 4; edits > 0; --edits) {
      spec.replace(random() % (spec.size() + 1), random() % 6, random() % 2,
                   alphabet[random() % alphabet.size()]);
    }
    for (const Group& group : PlanEvents(*machine, {spec}, false).value_or(Plan{}).groups) {
      for (const Evsel& member : group.members) {
        EXPECT_EQ(member.cpus, group.members[0].cpus) << spec;
        EXPECT_TRUE(member.pmu->kind == PmuKind::kSoftware || member.pmu == &group.HostPmu())
            << spec;
      }
    }
  }
}

}  // namespace
}  // namespace pmuagent
