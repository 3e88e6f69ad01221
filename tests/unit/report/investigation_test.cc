#include <random>

#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include "agent/base/text.h"
#include "agent/codecs/json.h"
#include "agent/codecs/pprof_writer.h"
#include "agent/codecs/viewer_formats.h"
#include "agent/profile/call_tree.h"
#include "agent/profile/gate.h"
#include "agent/profile/unusual_stretches.h"
#include "agent/render/short_names.h"
#include "agent/render/text_report.h"
#include "agent/render/top_screen.h"
#include "agent/report/loader.h"
#include "tests/unit/report/made_up_profiles.h"

namespace pmuagent {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

constexpr uint64_t kTickNs = 10'000'000;

// A minute at 100 Hz. `function_at` names the function of a tick, or gives nothing for none.
Profile MinuteOf(const std::function<std::string(uint64_t)>& function_at) {
  std::vector<Count> counts;
  std::vector<uint32_t> steps;
  for (uint32_t tick = 0; tick < 6000; ++tick) {
    const std::string function = function_at(tick);
    if (function.empty()) continue;
    counts.push_back({"clock", function, kTickNs, 1});
    steps.push_back(tick / 10);
  }
  Profile profile = ProfileOf(counts, 60);
  profile.events[0].unit = "ns";
  profile.start_ns = 5'000'000'007;
  profile.end_ns = profile.start_ns + profile.duration_ns;
  profile.step_ns = kDefaultStepNs;
  for (uint64_t step = 0; step < 600; ++step)
    profile.contexts.push_back({profile.start_ns + step * kDefaultStepNs});
  for (size_t index = 0; index < steps.size(); ++index)
    profile.samples[index].context = steps[index];
  return ReadProfile(FormatPprof(profile, {})).value().profile;
}

std::string UsualFunction(std::mt19937& random) {
  return absl::StrCat("f", std::geometric_distribution(0.3)(random));
}

TEST(Timeline, ThreeTenthsOfASecondStandOutOfAMinute) {
  for (const std::string stall : {"compact", ""}) {
    std::mt19937 random(3);
    const Profile profile = MinuteOf(
        [&](uint64_t tick) { return tick >= 2130 && tick < 2160 ? stall : UsualFunction(random); });
    const std::vector<UnusualStretch> found = FindUnusualStretches(profile, ColumnsOf(profile));
    ASSERT_EQ(found.size(), 1);
    EXPECT_EQ(found[0].stretch.from_ns, 21'300'000'000);
    EXPECT_EQ(found[0].stretch.to_ns, 21'600'000'000);
    EXPECT_EQ(found[0].function, stall);
  }
}

TEST(Timeline, NothingStandsOutOfASteadyMinute) {
  for (uint32_t seed = 0; seed < 5; ++seed) {
    std::mt19937 random(seed);
    const Profile profile = MinuteOf([&](uint64_t) { return UsualFunction(random); });
    EXPECT_EQ(FindUnusualStretches(profile, ColumnsOf(profile)).size(), 0) << "seed " << seed;
  }
}

TEST(Timeline, ACutKeepsWholeStepsAndTheBooks) {
  Profile profile = MinuteOf([](uint64_t tick) { return tick < 100 ? "early" : "late"; });
  EXPECT_THAT(std::string(CutTo({61'000'000'000}, profile).message()),
              HasSubstr("ends after 60.000 s"));
  ASSERT_TRUE(CutTo({850'000'000, 1'210'000'000}, profile).ok());
  EXPECT_EQ(FoldedBy(profile, "clock"), "app;main;early 200000000\napp;main;late 300000000\n");
  EXPECT_EQ(profile.duration_ns, 500'000'000);
  EXPECT_EQ(profile.events[0].books.filtered, 59'500'000'000);
  ASSERT_TRUE(CutTo({100'000'000, 200'000'000}, profile).ok());
  EXPECT_EQ(FoldedBy(profile, "clock"), "app;main;early 100000000\n");
  Profile plain = ProfileOf({{"cycles", "f", 1}});
  EXPECT_THAT(std::string(CutTo({0, 5}, plain).message()), HasSubstr("--timeline"));
}

TEST(Timeline, OnlyACutThatReachesTheEndIsComparedAsARun) {
  for (const bool reaches_end : {true, false}) {
    Profile base = MinuteOf([](uint64_t) { return "f"; });
    base.target = "`app`";
    Profile now = base;
    ASSERT_TRUE(CutTo({1'000'000'000, reaches_end ? UINT64_MAX : 2'000'000'000}, now).ok());
    ASSERT_TRUE(AlignForComparison(base, now).ok());
    EXPECT_EQ(now.is_compared_per_run, reaches_end);
  }
}

Profile TwoBursts() {
  return MinuteOf([](uint64_t tick) {
    return tick < 10 ? "early" : tick / 10 == 30 ? "late" : "";
  });
}

TEST(Viewers, SpeedscopesAxisIsTheTime) {
  const Profile profile = TwoBursts();
  const Json file = Json::parse(FormatSpeedscope(profile, ViewOf(profile, "")));
  EXPECT_EQ(file["shared"]["frames"],
            Json::parse(R"([{"name":"main"},{"name":"early"},{"name":"late"}])"));
  EXPECT_EQ(file["profiles"][0]["samples"], Json::parse("[[0,1],[],[0,2]]"));
  EXPECT_EQ(file["profiles"][0]["weights"], Json::parse("[100000000,2900000000,100000000]"));
}

TEST(Viewers, FirefoxsSamplesHaveTheirTimesAndWeights) {
  const Profile profile = TwoBursts();
  const Json file = Json::parse(FormatFirefoxProfile(profile, ViewOf(profile, "")));
  const Json& samples = file["threads"][0]["samples"];
  EXPECT_EQ(file["shared"]["stackTable"],
            Json::parse(R"({"prefix":[null,0,0],"frame":[0,1,2],"length":3})"));
  EXPECT_EQ(samples["stack"], Json::parse("[1,null,null,2,null]"));
  EXPECT_EQ(samples["time"], Json::parse("[50,100,3000,3050,3100]"));
  EXPECT_EQ(samples["weight"], Json::parse("[100,0,0,100,0]"));
}

TEST(CallTree, RecursionCountsOnce) {
  const Profile profile =
      ReadProfile("app;main;f(int);g;f(int);h 7\napp;main;f(int) 3\napp;main 5\n").value().profile;
  const CallersAndCallees found = FindCallersAndCallees(profile, ViewOf(profile, ""), "f").value();
  const auto rows = [](const CallTree& tree) {
    std::string text;
    for (const CallTree::Node& node : tree.nodes)
      absl::StrAppend(&text, node.name, " ", node.with_callees[0].value, "/", node.self[0].value,
                      " ");
    return text;
  };
  EXPECT_EQ(rows(found.callers), "f(int) 10/0 main 10/0 ");
  EXPECT_EQ(rows(found.callees), "f(int) 10/3 h 7/7 ");
}

// Each side's samples are drawn as a Poisson process would give them.
GateVerdict JudgeRuns(std::mt19937& random, double growth, size_t runs, double spread,
                      const char* event = "cycles") {
  std::array<std::vector<RunTotals>, 2> parts;
  std::array<Profile, 2> sides;
  for (const size_t side : {0, 1}) {
    std::vector<Profile> profiles;
    for (size_t run = 0; run < runs; ++run) {
      const double speed = 1 + spread * std::normal_distribution()(random);
      const auto count = [&](const char* function, double mean) {
        const uint64_t samples = std::poisson_distribution<uint64_t>(mean * speed)(random);
        return Count{event, function, samples * 1000, samples};
      };
      profiles.push_back(
          ProfileOf({count("same", 1000), count("slower", 1000 + 2000 * growth * side)}));
      parts[side].push_back(TotalsOfRuns(profiles.back()).at(0));
    }
    sides[side] = Merged(profiles);
  }
  EXPECT_TRUE(AlignForComparison(sides[0], sides[1], true).ok());
  View view = ViewOf(sides[1], "");
  view.sort = {SortKey::kSymbol};
  view.base = sides.data();
  return JudgeAgainstBase(sides[1], view, 0.05, parts[0], parts[1]).value();
}

TEST(Gate, IsRightNineteenTimesInTwenty) {
  std::mt19937 random(5);
  for (const auto& [runs, spread, event] :
       {std::tuple(1, 0.0, "instructions"), {8, 0.08, "cycles"}}) {
    int false_alarms = 0;
    int misses = 0;
    for (int round = 0; round < 200; ++round) {
      false_alarms +=
          JudgeRuns(random, 0, runs, spread, event).outcome == GateVerdict::kFails ? 1 : 0;
      const GateVerdict verdict = JudgeRuns(random, 0.2, runs, spread, event);
      misses +=
          verdict.outcome == GateVerdict::kFails && verdict.culprits.at(0).labels.at(0) == "slower"
              ? 0
              : 1;
    }
    EXPECT_LE(false_alarms, 10) << runs << " runs";
    EXPECT_LE(misses, 10) << runs << " runs";
  }
}

// Each side is one run, with a count of 1,000 for each of its samples.
GateVerdict::Outcome JudgeOneRun(std::vector<Count> base, std::vector<Count> now,
                                 bool has_addresses = false) {
  std::vector<Profile> sides;
  for (std::vector<Count>* counts : {&base, &now}) {
    for (Count& count : *counts) count.samples = count.value / 1000;
    sides.push_back(ProfileOf(*counts));
    // A function that is named several times has so many instructions.
    for (size_t index = 0; has_addresses && index < sides.back().locations.size(); ++index)
      sides.back().locations[index].address = index;
  }
  EXPECT_TRUE(AlignForComparison(sides[0], sides[1], true).ok());
  View view = ViewOf(sides[1], "");
  view.sort = {SortKey::kSymbol};
  view.base = sides.data();
  return JudgeAgainstBase(sides[1], view, 0.05, TotalsOfRuns(sides[0]), TotalsOfRuns(sides[1]))
      .value()
      .outcome;
}

TEST(Gate, WithOneRunFailsOnlyOnWhatASlowerMachineCannotExplain) {
  const auto judge = [](uint64_t parse, uint64_t solve, const char* name = "solve") {
    return JudgeOneRun({{"cycles", "parse", 5'000'000}, {"cycles", "solve", 5'000'000}},
                       {{"cycles", "parse", parse * 1000}, {"cycles", name, solve * 1000}});
  };
  EXPECT_EQ(judge(5000, 5100), GateVerdict::kPasses);
  EXPECT_EQ(judge(6500, 6500), GateVerdict::kCannotTell);
  EXPECT_EQ(judge(5000, 6500), GateVerdict::kCannotTell);
  EXPECT_EQ(judge(6000, 6000, "renamed"), GateVerdict::kCannotTell);
  EXPECT_EQ(judge(1000, 6000), GateVerdict::kCannotTell);
  EXPECT_EQ(judge(1000, 5000), GateVerdict::kPasses);
  EXPECT_EQ(judge(5000, 10000), GateVerdict::kFails);
  EXPECT_EQ(judge(35000, 35000), GateVerdict::kFails);
  const auto with_load = [](uint64_t at_load, uint64_t elsewhere) {
    const auto counts = [](uint64_t load, uint64_t other) -> std::vector<Count> {
      return {{"cycles", "steady", 9'000'000},
              {"cycles", "chase", load * 1000},
              {"cycles", "chase", other * 1000},
              {"cycles", "chase", other * 1000}};
    };
    return JudgeOneRun(counts(8000, 1000), counts(at_load, elsewhere), true);
  };
  EXPECT_EQ(with_load(24000, 1000), GateVerdict::kCannotTell);
  EXPECT_EQ(with_load(16000, 2000), GateVerdict::kFails);
  const auto with_instructions = [](uint64_t count) {
    return JudgeOneRun({{"cycles", "f", 10'000'000}, {"instructions", "f", 10'000'000}},
                       {{"cycles", "f", 12'000'000}, {"instructions", "f", count}});
  };
  EXPECT_EQ(with_instructions(10'000'000), GateVerdict::kCannotTell);
  EXPECT_EQ(with_instructions(12'000'000), GateVerdict::kFails);
}

TEST(ShortName, LeavesOutTheLeastTellingPartFirst) {
  const std::string name =
      "shop::db::Index<std::pair<int, std::vector<char>>>::insert(int, bool (*)(int))";
  EXPECT_EQ(ShortName(name, 100), name);
  EXPECT_EQ(ShortName(name, 70), "shop::db::Index<std::pair<int, std::vector<char>>>::insert(…)");
  EXPECT_EQ(ShortName(name, 45), "shop::db::Index<std::pair<…>>::insert(…)");
  EXPECT_EQ(ShortName(name, 22), "…Index<…>::insert(…)");
  EXPECT_EQ(ShortName("Out<char, long>::operator<<", 20), "Out<…>::operator<<");
  EXPECT_EQ(ShortName("com.example.shop.Cart.total", 12), "…Cart.total");
  EXPECT_EQ(ShortName("日本語の名前です", 9), "日本…です");
}

Profile WideProfile() {
  const std::string name =
      "a_namespace::AClass<with, many, template, arguments, indeed>::the_point";
  return ProfileOf({{"cycles", name, 9'000'000},
                    {"instructions", name, 1'000'000},
                    {"cache-misses", name, 50},
                    {"cycles", "other", 1'000'000},
                    {"instructions", "other", 7'000'000}});
}

TEST(TerminalReport, FitsKeepsTheSymbolAndBeginsWithTheAnswer) {
  const Profile profile = WideProfile();
  View view = ViewOf(profile, "");
  EXPECT_THAT(FormatTextReport(profile, view).value(),
              ContainsRegex("attributed.*indeed>::the_point.* main\n"));
  for (const size_t width : {50, 80, 100}) {
    view.width = width;
    const std::string text = FormatTextReport(profile, view).value();
    for (const StringView line : absl::StrSplit(text, '\n'))
      EXPECT_LE(DisplayWidth(line), width) << text;
    EXPECT_THAT(text, ContainsRegex("90.00% [^\n]*::the_point\n"));
    EXPECT_THAT(text, Not(ContainsRegex(" main\n|attributed")));
  }
}

TEST(TopScreen, SortsByAnyColumnAndKeepsItsRowWhenPaused) {
  const Profile profile = WideProfile();
  TopScreen top(ViewOf(profile, ""));
  const auto chosen = [&] {
    const TopScreen::Picture picture = top.Draw(80, 10);
    return picture.lines.at(picture.highlighted.value_or(0));
  };
  top.Show(profile);
  EXPECT_THAT(chosen(), HasSubstr("the_point"));
  for (int column = 0; column < 3; ++column) top.Press(TopScreen::kRight);
  EXPECT_THAT(chosen(), HasSubstr("other"));
  top.Press(TopScreen::kDown);
  top.Type(" ");
  top.Show(ProfileOf({{"cycles", "new", 1}}));
  EXPECT_THAT(chosen(), HasSubstr("the_point"));
  for (size_t height = 0; height < 8; ++height)
    EXPECT_EQ(top.Draw(height * 3, height).lines.size(), std::max<size_t>(height, 1));
}

}  // namespace
}  // namespace pmuagent
