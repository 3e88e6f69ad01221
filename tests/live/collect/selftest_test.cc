#include <filesystem>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

using testing::Each;
using testing::Pair;

TEST(Selftest, PassesWhatThisHostCanCheckAlsoWhenStripped) {
  const auto statuses = StatusesOfChecks(Shell(
      R"sh(strip -o stripped "$(command -v pmuagent)"; ./stripped selftest --format json)sh"));
  for (const char* name : {"programs", "clock-shares", "page-faults", "stacks", "totals"})
    EXPECT_EQ(statuses.at(name), "pass") << name;
  if (Shell("perf stat -e instructions:u true 2>&1 | grep -q 'not supported'").status == 0) {
    EXPECT_EQ(statuses.at("instruction-count"), "skipped");
    EXPECT_EQ(statuses.at("cache-misses"), "skipped");
  }
}

TEST(Selftest, TakesNamesAsTheyAreTyped) {
  const Result result = Shell("pmuagent selftest ' Page-Faults'; pmuagent selftest burts");
  EXPECT_THAT(result.out, testing::ContainsRegex("^pass +page-faults +400.\n.*1 pass, 0 fail"));
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, HasSubstr("did you mean bursts?"));
}

// What the verifier accepts depends on the code that a compiler chose.
TEST(OtherCompilers, GiveProgramsThatLoadAndCount) {
  std::vector<std::string> agents;
  for (const auto& file : std::filesystem::directory_iterator(
           std::filesystem::canonical("/proc/self/exe").parent_path())) {
    if (file.path().filename().string().starts_with("pmuagent-clang-"))
      agents.push_back(file.path());
  }
  if (agents.empty()) GTEST_SKIP() << "`scripts/test guests` builds the agents for this";
  for (const std::string& agent : agents) {
    EXPECT_THAT(StatusesOfChecks(Shell(agent + " selftest --format json programs page-faults")),
                testing::AllOf(testing::SizeIs(2), Each(Pair(testing::_, "pass"))))
        << agent;
  }
}

}  // namespace
}  // namespace pmuagent::live
