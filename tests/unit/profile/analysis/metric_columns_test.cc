#include "agent/profile/analysis/metric_columns.h"

#include <gmock/gmock.h>

#include "agent/formats/codecs/pprof_writer.h"
#include "agent/formats/loading/loader.h"
#include "agent/profile/analysis/stored_metrics.h"
#include "tests/unit/profile/made_up_profiles.h"

namespace pmuagent {
namespace {

Profile WithIpc(const std::vector<Count>& counts) {
  Profile profile = ProfileOf(counts);
  EXPECT_TRUE(AddMetrics({" IPC "}, profile).ok());
  return profile;
}

MetricValue OfTarget(const Profile& profile) { return MetricColumnsOf(profile).at(0).of_target(); }

TEST(MetricColumn, IsRecomputedFromTheSumsOfStoredProfiles) {
  // The two number their events differently. The mean of their values would be 2.25.
  std::vector<Profile> parts = {WithIpc({{"cycles", "f", 1000}, {"instructions", "f", 4000}}),
                                WithIpc({{"instructions", "f", 4500}, {"cycles", "f", 9000}})};
  for (Profile& part : parts)
    part = ReadProfile(FormatPprof(part, ViewOf(part, "cycles"))).value().profile;
  const Profile merged = Merged(parts);
  ASSERT_EQ(merged.metrics.size(), 1);
  EXPECT_EQ(OfTarget(merged).value, 0.85);
}

TEST(MetricColumn, IsEmptyIfOnlySomeProfilesCountedAnEvent) {
  const Profile both = ProfileOf({{"cycles", "f", 1000}, {"instructions", "f", 4000}});
  const Profile merged = Merged({both, ProfileOf({{"cycles", "f", 1000}})});
  const Profile stored = ReadProfile(FormatPprof(merged, ViewOf(merged, "cycles"))).value().profile;
  for (Profile profile : {merged, stored, Merged({stored, both})}) {
    ASSERT_TRUE(AddMetrics({"ipc", "twice=2*cycles"}, profile).ok());
    EXPECT_EQ(OfTarget(profile).value, std::nullopt);
    EXPECT_THAT(OfTarget(profile).reason, testing::HasSubstr("only a part of its events"));
    EXPECT_EQ(MetricColumnsOf(profile).at(1).of_target().value, 2000 * profile.parts);
  }
}

TEST(MetricColumn, AProfileWithNoSamplesNeedNotHaveItsEvents) {
  Profile idle = ProfileOf({{"cycles", "f", 1000}});
  idle.samples.clear();
  EXPECT_EQ(
      OfTarget(Merged({WithIpc({{"cycles", "f", 1000}, {"instructions", "f", 4000}}), idle})).value,
      4);
}

TEST(MetricColumn, AClockInPlaceOfCyclesServesAsAClockOnly) {
  Profile profile = ProfileOf({{"cpu-clock", "f", 3000}});
  profile.events.front().status = EventStatus::kSubstituted;
  profile.events.front().requested = "cycles";
  ASSERT_TRUE(AddMetrics({"of_time=cpu-clock/1000", "of_cycles=cycles/1000"}, profile).ok());
  EXPECT_EQ(OfTarget(profile).value, 3);
  EXPECT_EQ(MetricColumnsOf(profile).at(1).of_target().reason, "cycles did not count");
}

TEST(MetricColumn, TheMarginFollowsTheNumberOfSamples) {
  const auto with_samples = [](uint64_t samples) {
    return OfTarget(
        WithIpc({{"cycles", "f", 1'000'000, samples}, {"instructions", "f", 1'000'000, samples}}));
  };
  // Each count has a standard error of 1%, and so their quotient has one of 1.41%.
  EXPECT_NEAR(with_samples(10'000).margin, 2 * 0.0141, 0.001);
  EXPECT_FALSE(with_samples(10'000).is_uncertain);
  EXPECT_TRUE(with_samples(10).is_uncertain);
}

TEST(MetricColumn, OneThatCannotBeComputedHasAReason) {
  const MetricValue value = OfTarget(WithIpc({{"cycles", "f", 0}, {"instructions", "f", 5}}));
  EXPECT_EQ(value.value, std::nullopt);
  EXPECT_THAT(value.reason, testing::HasSubstr("zero"));
}

}  // namespace
}  // namespace pmuagent
