#include <random>

#include <gmock/gmock.h>

#include "agent/formats/codecs/comparison_json.h"
#include "agent/profile/analysis/address_histogram.h"
#include "agent/profile/analysis/derived_columns.h"
#include "agent/profile/analysis/pmu_sums.h"
#include "agent/profile/view/filter.h"
#include "agent/render/flame/flame_colours.h"
#include "agent/render/text/comparison_report.h"
#include "agent/render/text/text_report.h"
#include "tests/unit/profile/made_up_profiles.h"

namespace pmuagent {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST(Merge, MatchesEventsByNameAndNotByPosition) {
  const Profile merged = Merged({ProfileOf({{"cycles", "f", 100}, {"instructions", "f", 200}}),
                                 ProfileOf({{"instructions", "f", 400}, {"cycles", "f", 100}})});
  EXPECT_EQ(FoldedBy(merged, "cycles"), "app;main;f 200\n");
  EXPECT_EQ(FoldedBy(merged, "instructions"), "app;main;f 600\n");
  EXPECT_THAT(FormatTextReport(merged, ViewOf(merged, "")).value(),
              ContainsRegex(" 3.00 +app +app +f"));
  EXPECT_THAT(merged.warnings, ElementsAre());
  EXPECT_EQ(merged.stacks.size(), 1);
}

TEST(Merge, TakesNoRatioOfEventsThatOnlySomeHostsCountedTogether) {
  const Profile merged = Merged({ProfileOf({{"cycles", "f", 100}, {"instructions", "f", 200}}),
                                 ProfileOf({{"cycles", "f", 100}, {"misses", "f", 5}}, 3)});
  EXPECT_EQ(FoldedBy(merged, "misses"), "app;main;f 5\n");
  EXPECT_THAT(FormatTextReport(merged, ViewOf(merged, "")).value(),
              Not(ContainsRegex("IPC|per cycles")));
  EXPECT_THAT(merged.warnings,
              ElementsAre(HasSubstr("instructions, misses: not in the same group")));
  EXPECT_EQ(merged.events[0].duration_ns, 4e9);
  EXPECT_EQ(merged.events[2].duration_ns, 3e9);
}

TEST(Merge, KeepsTwoUnitsApartAndRefusesAnOverflow) {
  Profile in_bytes = ProfileOf({{"size", "f", INT64_MAX}});
  in_bytes.events[0].unit = "bytes";
  const Profile merged = Merged({ProfileOf({{"size", "f", 2}}), in_bytes, in_bytes});
  EXPECT_EQ(FoldedBy(merged, "size"), "app;main;f 2\n");
  EXPECT_EQ(FoldedBy(merged, "size#2"), "app;main;f 9223372036854775807\n");
  EXPECT_EQ(merged.parts, 2);
}

Profile Filtered(const char* comm, const char* cgroup, const char* focus) {
  Profile profile = ProfileOf({{"cycles", "read_file", 30}, {"cycles", "parse", 70}});
  SampleFilter::Make(comm, cgroup, focus)->Apply(profile);
  return profile;
}

TEST(Filter, MovesWhatItLeavesOutToTheFilteredEntry) {
  const Profile profile = Filtered("a*", "system.slice/", "^read_\\w+$");
  EXPECT_EQ(FoldedBy(profile, ""), "app;main;read_file 30\n");
  EXPECT_EQ(profile.events[0].books.attributed, 30);
  EXPECT_EQ(profile.events[0].books.filtered, 70);
  EXPECT_EQ(Filtered("", "/sys/fs/cgroup/system.slice/app.service", "").samples.size(), 2);
  EXPECT_EQ(Filtered("", "/system.slice/app", "").samples.size(), 0);
  EXPECT_EQ(Filtered("ap", "", "").samples.size(), 0);
  EXPECT_THAT(std::string(SampleFilter::Make("", "", "f(").status().message()),
              HasSubstr("backslash"));
}

TEST(Filter, FindsAFunctionsClonesAndShowsNobodysLostCounts) {
  Profile profile = ProfileOf({{"cycles", "work.constprop.0", 30}, {"cycles", "work.part", 70}});
  profile.events[0].scaled_lost = 100;
  SampleFilter::Make("", "", "^work$")->Apply(profile);
  EXPECT_EQ(FoldedBy(profile, ""), "app;main;work.constprop.0 30\n");
}

Json Compared(Profile base, Profile now) {
  EXPECT_TRUE(AlignForComparison(base, now).ok());
  View view = ViewOf(now, "");
  view.sort = {SortKey::kSymbol};
  view.base = &base;
  Json json = ComparisonJson(now, view);
  json["warnings"] = now.warnings;
  return json;
}

TEST(Comparison, IsPerSecondAndByNameAcrossBuilds) {
  Profile base =
      ProfileOf({{"instructions", "f.isra.0", 8000, 4000}, {"cycles", "f.isra.0", 4000, 4000}}, 2);
  Profile now = ProfileOf({{"cycles", "f", 4000, 4000}, {"instructions", "f", 4040, 4000}}, 1);
  base.hosts = {{.cpu_model = "old"}};
  now.hosts = {{.cpu_model = "new"}};
  now.modules = {{"/bin/app-2", "b2"}};
  const Json json = Compared(base, now);
  const Json& row = json["rows"][0];
  EXPECT_EQ(row["symbol"], "f");
  EXPECT_EQ(row["self"]["cycles"].dump(), R"({"base":2000.0,"now":4000.0,"verdict":"change"})");
  EXPECT_EQ(row["self"]["instructions"].dump(),
            R"({"base":4000.0,"now":4040.0,"verdict":"noise"})");
  EXPECT_EQ(row["ratios"]["instructions"].dump(),
            R"({"base":2.0,"now":1.01,"verdict":"change","name":"IPC"})");
  EXPECT_THAT(json["warnings"].dump(), HasSubstr("CPU models differ"));
}

// The two sides differ in length and in the weight of a sample.
TEST(Comparison, CallsPoissonScatterNoiseAndADoublingAChange) {
  std::mt19937 random(1);
  const auto changes = [&](double mean, double factor) {
    std::vector<Count> base;
    std::vector<Count> now;
    for (int function = 0; function < 300; ++function) {
      const uint64_t before = std::poisson_distribution<>(3 * mean)(random);
      const uint64_t after = std::poisson_distribution<>(2 * mean * factor)(random);
      base.push_back({"cycles", absl::StrCat("f", function), before * 1000, before});
      now.push_back({"cycles", absl::StrCat("f", function), after * 500, after});
    }
    const Json rows = Compared(ProfileOf(base, 3), ProfileOf(now, 1))["rows"];
    return std::count_if(rows.begin(), rows.end(), [](const Json& row) {
      return row["self"]["cycles"]["verdict"] == "change";
    });
  };
  EXPECT_LE(changes(1, 1), 4);
  EXPECT_LE(changes(100, 1), 4);
  EXPECT_EQ(changes(100, 2), 300);
}

TEST(FlameColours, LowIpcIsWorstAndFewSamplesAreGrey) {
  const auto columns = [](Weight cycles, Weight instructions) {
    Columns both;
    both.Add(0, cycles);
    both.Add(1, instructions);
    return both;
  };
  const DerivedColumn ipc{"IPC", Expression::CountOf(1) / Expression::CountOf(0), true};
  const Columns whole = columns({10000, 10000}, {20000, 10000});
  EXPECT_EQ(ShadeOfRatio(ipc, columns({100, 100}, {200, 100}), whole), 3);
  EXPECT_EQ(ShadeOfRatio(ipc, columns({200, 200}, {200, 100}), whole), 5);
  EXPECT_EQ(ShadeOfRatio(ipc, columns({200, 200}, {0, 0}), whole), 6);
  EXPECT_EQ(ShadeOfRatio(ipc, columns({40, 40}, {40, 20}), whole), std::nullopt);
  EXPECT_EQ(ShadeOfRatio(ipc, columns({9, 9}, {0, 0}), whole), std::nullopt);
}

TEST(PmuSums, AddUpBothKindsOfCoreAndHaveTheirOwnRatio) {
  Profile profile = ProfileOf({{"cycles", "f", 100},
                               {"instructions", "f", 400},
                               {"small", "g", 300},
                               {"small insn", "g", 200}});
  for (const int index : {0, 1}) {
    Event& on_small_core = profile.events[2 + index];
    on_small_core.origin = index;
    on_small_core.meaning = profile.events[index].meaning;
    on_small_core.group = 1;
  }
  View view = ViewOf(profile, "");
  AddSumsOverPmus(profile, nullptr, view.value);
  ASSERT_EQ(view.value.ids.size(), 1);
  EXPECT_EQ(FormatFolded(profile, view), "app;main;f 100\napp;main;g 300\n");
  EXPECT_EQ(DerivedColumnFor(profile.events.back(), profile.events)
                .value()
                .In(BuildHistogram(profile, view.sort, view.value.ids).total),
            1.5);
}

TEST(AddressHistogram, IsSparseAndSurvivesTheRemovalOfAnEvent) {
  Profile profile = ProfileOf({{"a", "f", 1}, {"b", "f", 2}, {"c", "f", 3}, {"c", "g", 4}});
  profile.locations[3].address = 0x10;
  profile.events.erase(profile.events.begin() + 1);
  profile.samples.erase(profile.samples.begin() + 1);
  const AddressHistogram histogram = HistogramsOfFunction(profile, " f ")->front();
  EXPECT_EQ(histogram.self.size(), 2);
  EXPECT_EQ(histogram.self.at({0x10, 2}).value, 3);
  EXPECT_EQ(HistogramsOfFunction(profile, "main")->front().in_callees.at({0, 2}).value, 7);
}

}  // namespace
}  // namespace pmuagent
