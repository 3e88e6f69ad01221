// QEMU's arm64 PMU under -icount: seven counters, and exact instruction counts.
#include <filesystem>

#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

class EmulatedPmu : public testing::Test {
  void SetUp() override {
    if (!InGuest() || !std::filesystem::exists("/sys/bus/event_source/devices/armv8_pmuv3")) {
      GTEST_SKIP() << "needs the arm64 guest: scripts/test guests";
    }
  }
};

// The emulated core runs a hundredth of the instructions that a real one can, so a period that is
// safe for a real one would give it a few samples a second.
const std::string kShortPeriod = "-c 2000003";

TEST_F(EmulatedPmu, FunctionsGetTheirInstructionCounts) {
  for (const std::string modifier : {"", ":S"}) {
    const Recording run = Record(absl::StrCat(kShortPeriod, " -e '{cycles,instructions}", modifier,
                                              "' -- workload known_lengths 200"));
    EXPECT_NEAR(run.WholeWith("instructions", ";main;known_lengths;shorter;") / 200e6, 1, 0.05);
    EXPECT_NEAR(run.WholeWith("instructions", ";main;known_lengths;longer;") / 600e6, 1, 0.05);
  }
}

TEST_F(EmulatedPmu, ACallGetsItsOwnInstructionsWhileAnotherProcessCompetes) {
  const Result result = Shell(R"(workload plain 100000 & pmuagent trace traced:turns --format json \
    -e '{instructions:u,cs}' -- traced known_length 20)");
  const json function = json::parse(result.out)["functions"][0];
  EXPECT_EQ(function["calls"], 20);
  EXPECT_NEAR(function["summary"]["instructions:u"]["p50"], 4e6, 20);
  EXPECT_NEAR(function["summary"]["instructions:u"]["mean"], 4e6, 20);
  EXPECT_GT(function["summary"]["cs"]["mean"], 0.5);
}

TEST_F(EmulatedPmu, MultiplexedGroupsAreScaled) {
  const std::string group = " -e '{instructions,r03,r03,r03}'";
  const Recording run =
      Record(kShortPeriod + group + group + group + " -- workload known_lengths 200");
  for (const char* name : {"instructions", "instructions#2", "instructions#3"}) {
    EXPECT_NEAR(run.Book(name, "coverage"), 1.0 / 3, 0.04);
    EXPECT_NEAR(run.WholeWith(name, ";known_lengths;") / 800e6, 1, 0.1);
  }
}

// The driver lets a group of eight open on its seven counters, since it overlooks a disabled
// leader.
TEST_F(EmulatedPmu, AGroupTooBigToRunLosesOnlyItsLastMember) {
  const std::string group = "{r03,cycles,r03,r03,r03,r03,r03,instructions}";
  const Recording run = Record("-e '" + group + "' -- workload plain 100");
  EXPECT_GT(run.ShareWith("cycles", ";spin;"), 0.8);
  EXPECT_THAT(run.Event("instructions")["reason"], HasSubstr("too many members"));
  const Recording weak = Record(kShortPeriod + " -e '" + group + ":W' -- workload plain 200");
  EXPECT_GT(weak.ShareWith("instructions", ";spin;"), 0.8);
}

TEST_F(EmulatedPmu, LeavingOutIdleTimeKeepsTheEvent) {
  // Arm's driver stops the counters for each interrupt, so a high rate would leave out CPU time.
  const Recording run = Record("--strict -F 499 -e '{cycles,instructions}:I' -- workload doze 600");
  EXPECT_EQ(run.Event("cycles:I")["pmu"], "armv8_pmuv3");
  EXPECT_NEAR(run.Book("cycles:I", "attributed") / run.Truth(), 1, 0.2);
}

TEST_F(EmulatedPmu, NoPrecisionIsClaimed) {
  const Recording run = Record(kShortPeriod + " -e cycles:P,instructions:pp -- workload plain 100");
  EXPECT_EQ(run.Book("cycles:P", "precise_ip"), 0);
  EXPECT_EQ(run.Book("instructions:pp", "precise_ip"), 0);
  EXPECT_THAT(run.result.err, HasSubstr("instructions:pp is not precise"));
  EXPECT_GT(run.ShareWith("instructions:pp", ";main;plain;spin;"), 0.8);
}

TEST_F(EmulatedPmu, SelftestPasses) {
  for (const auto& [name, status] : StatusesOfChecks(Shell("pmuagent selftest --format json"))) {
    const bool is_absent = name.ends_with("-misses") || name.starts_with("precise");
    EXPECT_EQ(status, is_absent ? "skipped" : "pass") << name;
  }
}

TEST_F(EmulatedPmu, AWeakGroupThatDoesNotFitCountsApart) {
  const Recording run =
      Record(kShortPeriod +
             " -e '{cycles,r03,r03,r03,r03,r03,r03,r03,instructions}:W' -- workload plain 200");
  EXPECT_GT(run.Book("instructions", "attributed"), 0);
  EXPECT_THAT(run.result.err, HasSubstr("weak group"));
}

TEST_F(EmulatedPmu, CyclesCountWhereCacheMissesCannot) {
  const Recording run = Record("-e '<cycles,cache-misses>' -- workload plain 100");
  EXPECT_EQ(run.Event("cycles")["status"], "ok");
  EXPECT_GT(run.ShareWith("cycles", ";spin;"), 0.8);
  EXPECT_THAT(run.result.err, HasSubstr("cache-misses is not supported"));
}

}  // namespace
}  // namespace pmuagent::live
