#include "agent/target/runtimes/code_sightings.h"

#include <gtest/gtest.h>

#include "agent/base/clock.h"

namespace pmuagent {
namespace {

class Sightings : public testing::Test {
 protected:
  // A sample at that millisecond, whose code is looked up 10 ms later. Returns the recorded frame.
  uint64_t Sample(uint64_t ms, uint64_t address, const std::string& function, int version = 0,
                  uint64_t image = 1) {
    const auto hash = absl::Hash<std::tuple<uint64_t, uint64_t, std::string, int>>();
    const pa_code_notice notice{.id = hash({image, address, function, version}) & PA_CODE_ID_MASK,
                                .image = image,
                                .code = {.address = address}};
    sightings_.Add(notice, (ms + 10) * kNsPerMs);
    code_.Add(notice.id, image, {"[jit]", {{function}}, {{}}});
    sightings_.FindReplacedFunctions(code_);
    return sightings_.FrameToRecord(notice.id, ms * kNsPerMs);
  }

  void See(uint64_t address) {
    sightings_.Add({.id = address << PA_POSITION_BITS, .image = 2, .code = {.address = address}},
                   0);
  }

  std::string Name(uint64_t recorded) const {
    const CodeName name = code_.NameOf(sightings_.FrameToName(recorded)).name;
    return name.empty() ? "" : name[0].function;
  }

 private:
  DescribedCode code_;
  CodeSightings sightings_;
};

TEST_F(Sightings, CodeThatStaysHasItsNameFromTheFirstSampleOn) {
  const uint64_t first = Sample(0, 64, "day");
  EXPECT_EQ(Name(Sample(20, 64, "day")), "day");
  EXPECT_EQ(Name(first), "day");
}

TEST_F(Sightings, MoreCodeThanIsKeptBetweenWindowsTakesNoNamesAway) {
  const uint64_t first = Sample(0, 64, "day");
  for (uint64_t place = 2; place < 140'000; ++place) Sample(0, 64 * place, "main");
  EXPECT_EQ(Name(Sample(0, 32, "eve")), "eve");
  EXPECT_EQ(Name(first), "day");
}

TEST_F(Sightings, CodeThatCannotBeRememberedHasNoName) {
  const uint64_t first = Sample(0, 64, "day");
  for (uint64_t place = 2; place <= 450'000; ++place) See(64 * place);
  EXPECT_EQ(Name(Sample(20, 64, "eve")), "");
  EXPECT_EQ(Name(first), "day");
}

TEST_F(Sightings, CodeMayReuseTheMemoryOfWhatRanLongAgo) {
  const uint64_t old = Sample(0, 64, "day");
  EXPECT_EQ(Name(Sample(9000, 64, "eve")), "eve");
  EXPECT_EQ(Name(old), "day");
}

TEST_F(Sightings, AFunctionThatIsCompiledAgainInItsPlaceKeepsItsName) {
  const uint64_t old = Sample(0, 64, "day");
  EXPECT_EQ(Name(Sample(20, 64, "day", 1)), "day");
  EXPECT_EQ(Name(old), "day");
}

TEST_F(Sightings, AmongManyFunctionsASuccessorAloneMustBeSeenBeforeItsSample) {
  uint64_t other = 0;
  for (uint64_t place = 2; place < 1000; ++place) other = Sample(0, 64 * place, "main");
  Sample(0, 64, "day");
  const uint64_t either = Sample(20, 64, "eve");
  EXPECT_EQ(Name(Sample(40, 64, "eve")), "eve");
  EXPECT_EQ(Name(either), "");
  EXPECT_EQ(Name(other), "main");
}

TEST_F(Sightings, WhereSuccessorsAreCommonAllOfAProcesssCodeMustBeSeenBeforeItsSample) {
  const uint64_t first = Sample(0, 64, "day");
  const uint64_t elsewhere = Sample(0, 128, "main");
  const uint64_t of_another_process = Sample(0, 128, "main", 0, 2);
  Sample(20, 64, "eve");
  EXPECT_EQ(Name(first), "");
  EXPECT_EQ(Name(elsewhere), "");
  EXPECT_EQ(Name(Sample(20, 128, "main")), "main");
  EXPECT_EQ(Name(of_another_process), "main");
}

TEST_F(Sightings, FunctionsThatTakeTurnsInOnePlaceHaveNoNames) {
  Sample(0, 64, "day");
  const uint64_t between_sightings = Sample(20, 64, "day");
  Sample(40, 64, "eve");
  Sample(60, 64, "day");
  EXPECT_EQ(Name(between_sightings), "");
}

TEST_F(Sightings, NorHaveTheirNeighboursWhoseTurnsNoSampleShows) {
  Sample(0, 64, "day");
  Sample(0, 256, "seldom");
  Sample(0, 65536, "main");
  Sample(20, 64, "eve");
  Sample(40, 64, "day");
  EXPECT_EQ(Name(Sample(60, 256, "seldom")), "");
  EXPECT_EQ(Name(Sample(60, 65536, "main")), "main");
}

TEST(DeadCode, IsDescribedOnlyAsTheFunctionThatItWasFirstSeenWith) {
  CodeSightings sightings;
  const auto function_after = [&](uint64_t function) {
    return sightings.Add({.id = 1 << 20, .code = {.function = function}}, 0).code.function;
  };
  EXPECT_EQ(function_after(0), 0);
  EXPECT_EQ(function_after(7), 7);
  EXPECT_EQ(function_after(8), 7);
}

}  // namespace
}  // namespace pmuagent
