#include "agent/profile/analysis/gate.h"

#include <random>

#include <gmock/gmock.h>

#include "tests/unit/profile/made_up_profiles.h"

namespace pmuagent {
namespace {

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

}  // namespace
}  // namespace pmuagent
