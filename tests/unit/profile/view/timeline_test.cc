#include <random>

#include <gmock/gmock.h>

#include "agent/profile/analysis/comparison.h"
#include "agent/profile/analysis/unusual_stretches.h"
#include "tests/unit/profile/made_up_timelines.h"

namespace pmuagent {
namespace {

using testing::HasSubstr;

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
    base.target = {Subject::kRuns, "app"};
    Profile now = base;
    ASSERT_TRUE(CutTo({1'000'000'000, reaches_end ? UINT64_MAX : 2'000'000'000}, now).ok());
    ASSERT_TRUE(AlignForComparison(base, now).ok());
    EXPECT_EQ(now.is_compared_per_run, reaches_end);
  }
}

}  // namespace
}  // namespace pmuagent
