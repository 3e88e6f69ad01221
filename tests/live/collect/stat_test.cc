// `stat`, against perf, getrusage and a workload with a known number of page faults.
#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

using testing::ContainsRegex;

constexpr double kTouchedPages = 1650;
constexpr double kFaultsOfAStart = 250;  // At most, for the dynamic linker and the C library.

json Stat(const std::string& script) {
  const Result result = Shell(script);
  EXPECT_EQ(result.status, 0) << result.err;
  return json::parse(result.out);
}

double FaultsOf(const json& counts) {
  for (const json& event : counts["events"]) {
    if (event["name"] == "page-faults") return event["attributed"];
  }
  return -1;
}

TEST(Stat, ACommandsCountsAreThoseOfPerfAndGetrusage) {
  // Without random addresses, each run has the same faults.
  const Result result = Shell(R"sh(setarch -R sh -ec '
    workload alternate 100000000 &
    pmuagent stat -e page-faults -o ours.json -- data places
    pmuagent --exact -e page-faults:u -o exact.json -- data places
    perf stat -x " " -e page-faults,page-faults:u -o perf.txt -- data places
    pmuagent stat -e page-faults -o both.json -- data own_count >rusage
    echo "[$(cat ours.json), $(cat exact.json), $(awk "/page-faults / { print \$1 }" perf.txt),
           $(cat both.json), $(cat rusage), $(awk "/page-faults:u/ { print \$1 }" perf.txt)]"')sh");
  ASSERT_EQ(result.status, 0) << result.err;
  const json all = json::parse(result.out);
  const double perf = all[2];
  // The environments differ in size, which may cost the stack a page.
  EXPECT_NEAR(FaultsOf(all[0]), perf, 2);
  // --exact begins as the exec ends, after the kernel has taken a few faults for it.
  EXPECT_NEAR(all[1]["exact"]["processes"][0]["values"]["page-faults:u"].get<double>(),
              all[5].get<double>(), 2);
  EXPECT_NEAR(perf, kTouchedPages + kFaultsOfAStart / 2, kFaultsOfAStart / 2);
  // getrusage also has the faults between the fork and the exec, and lacks those of the exit.
  EXPECT_NEAR(FaultsOf(all[3]), all[4].get<double>() - 50, 60);
}

TEST(Stat, CountsChildrenAndPassesOnTheStatus) {
  const Result result =
      Shell("pmuagent stat --format json -- sh -c 'data places; data places; exit 7'");
  EXPECT_NEAR(FaultsOf(json::parse(result.out)), 2 * kTouchedPages + 1.5 * kFaultsOfAStart,
              1.5 * kFaultsOfAStart);
  EXPECT_EQ(result.status, 7);
}

TEST(Stat, CountsOnlyTheTargetOfEachKind) {
  for (const char* target : {"-p $shell", "-t $shell", "-a --comm data"}) {
    SCOPED_TRACE(target);
    // The COMMAND starts the target's work, and ends when the target has closed its pipe.
    const json counts = Stat(absl::StrCat(R"(mkfifo ready go over
      workload alternate 100000000 >/dev/null &
      sh -c 'echo >ready; read line <go; exec data places >over' & shell=$!; read line <ready
      pmuagent stat -e page-faults --format json )",
                                          target, " -- sh -c 'echo >go; cat over; sleep 0.1'"));
    EXPECT_NEAR(FaultsOf(counts), kTouchedPages + kFaultsOfAStart / 2, kFaultsOfAStart / 2);
  }
}

TEST(Stat, ChildrenThatExistAlreadyNeedAFlagHereAndInARecording) {
  for (const char* command : {"stat", "record -c 1"}) {
    for (const bool with_children : {false, true}) {
      // The COMMAND starts the grandchild's work, and ends after it.
      const Result result = Shell(
          absl::StrCat(R"(mkfifo ready go over
        sh -c 'sh -c "(echo >ready; read line <go; data places; echo >over) & wait" & wait' & read line <ready
        pmuagent )",
                       command, with_children ? " --with-children" : "",
                       " -e page-faults --format json -p $! -- sh -c 'echo >go; read line <over'"));
      EXPECT_EQ(FaultsOf(json::parse(result.out)) > kTouchedPages, with_children) << command;
      EXPECT_EQ(result.err.find("--with-children") == std::string::npos, with_children)
          << result.err;
    }
  }
}

TEST(Stat, IntervalsAddUpToTheTotal) {
  const json counts = Stat(
      "pmuagent stat -e page-faults -I 100ms --format json -- "
      "sh -c 'data places; sleep 0.4; data places'");
  double sum = 0;
  for (const json& interval : counts["intervals"])
    sum += interval["values"]["page-faults"].get<double>();
  EXPECT_GE(counts["intervals"].size(), 3);
  EXPECT_EQ(sum, FaultsOf(counts));
}

TEST(Stat, RepeatsGiveTheMeanAndTheSpread) {
  // Only the second run touches the pages.
  const json counts = Stat(R"(pmuagent stat -e page-faults -r 2 --format json -- \
    sh -c 'test -e ran && exec data places; : >ran; exec data nothing')");
  const json& spread = counts["spread"]["events"]["page-faults"];
  const double first = spread["values"][0];
  const double second = spread["values"][1];
  EXPECT_NEAR(second - first, kTouchedPages, 20);
  EXPECT_EQ(spread["mean"], (first + second) / 2);
  EXPECT_NEAR(spread["stddev"].get<double>(), (second - first) / std::sqrt(2), 1e-6);
}

TEST(Stat, AProfileLeadsWithTheTargetsOwnFigure) {
  const Result result =
      Shell("workload alternate 100000000 & pmuagent -e page-faults -c 1 -- data places");
  EXPECT_THAT(result.out, ContainsRegex("^[^\n]*\nThe target: 1[678][0-9][0-9] page-faults\n"));
}

}  // namespace
}  // namespace pmuagent::live
