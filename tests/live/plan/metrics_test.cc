// -M on software events, so that it needs no PMU. Top-down is in scripted_pmu_test.cc.
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

using testing::ContainsRegex;

void ExpectRowsFromTheirOwnCounts(const Recording& run) {
  int checked = 0;
  for (const json& row : run["rows"]) {
    const double ms = row["values"].value("cpu-clock", 0.0) / 1e6;
    if (ms == 0 || row["metrics"]["per_ms"].is_null()) continue;
    const double expected = row["values"].value("page-faults", 0.0) / ms;
    EXPECT_NEAR(row["metrics"]["per_ms"].get<double>(), expected, expected * 1e-9);
    ++checked;
  }
  EXPECT_GT(checked, 0);
  // A tick that lands in our own BPF program is not the target's.
  const double own_ns = run.Sum("cpu-clock", [](const json& stack, const std::string&) {
    return stack["comm"] == "[pmuagent]";
  });
  EXPECT_NEAR(
      run["metrics"]["per_ms"].get<double>(),
      run.Book("page-faults", "attributed") / (run.Book("cpu-clock", "attributed") - own_ns) * 1e6,
      1e-6);
}

TEST(Metrics, AFormulaAddsItsEventsAndAColumn) {
  const Recording run =
      Record("-M 'per_ms=page-faults/(cpu-clock/1e6)' -- workload alternate 30000");
  EXPECT_EQ(run["events"].size(), 2);
  EXPECT_EQ(run.Event("page-faults")["group"], run.Event("cpu-clock")["group"]);
  ExpectRowsFromTheirOwnCounts(run);
}

TEST(Metrics, AreRecomputedAfterAMergeAndAFilter) {
  const std::string record = R"(set -e; metric='per_ms=page-faults/(cpu-clock/1e6)'
    pmuagent -M $metric -o a.pb.gz -- data places
    pmuagent daemon -M $metric -F 999 --max-overhead 100 --spool b -- workload plain 400
    pmuagent report a.pb.gz b --format json )";
  const Recording both(record);
  ExpectRowsFromTheirOwnCounts(both);
  // The mean of the two runs' values would be a hundred or so.
  EXPECT_LT(both["metrics"]["per_ms"].get<double>(), 5);
  ExpectRowsFromTheirOwnCounts(Recording(record + "--comm workload"));
}

// A value that rests on few samples is ranked last, so `data` runs until the shell's children have
// used 80 ticks of CPU time, however fast the machine is.
TEST(Metrics, AreInEveryView) {
  const Result result = Shell(R"(set -e; metric='per_ms=page-faults/(cpu-clock/1e6)'
    for name in a b; do pmuagent -M $metric -o $name.pb.gz -- sh -c '
      workload plain 400; workload alternate 1000
      while read -r stat </proc/$$/stat; set -- $stat; [ $((${16} + ${17})) -lt 80 ]; do data same_word; done'; done
    pmuagent report a.pb.gz --value per_ms --sort comm --rows 1 | grep -A1 'per_ms  *threads  *comm'
    pmuagent report --base a.pb.gz b.pb.gz | grep -q per_ms
    pmuagent report a.pb.gz --annotate fault | grep -q per_ms
    pmuagent report a.pb.gz --value per_ms -o flame.svg; grep -q per_ms flame.svg)");
  ASSERT_EQ(result.status, 0) << result.out << result.err;
  EXPECT_THAT(result.out, ContainsRegex(" data\n"));
}

TEST(Metrics, ShareTheClockThatStandsInForCycles) {
  if (absl::StrContains(Shell("pmuagent doctor").out, "ok    pmu"))
    GTEST_SKIP() << "this host has a PMU";
  for (const char* options :
       {"-e cycles -M cpus_used", "-M ipc,cpus_used", "--off-cpu -M cpus_used"}) {
    SCOPED_TRACE(options);
    const Recording run = Record(absl::StrCat(options, " -- workload plain 500"));
    EXPECT_EQ(std::ranges::count_if(run["events"],
                                    [](const json& event) { return event["pmu"] == "software"; }),
              1);
    EXPECT_NEAR(run["metrics"]["cpus_used"].get<double>() * run["duration_s"].get<double>(),
                run.Book("cpu-clock", "attributed") / 1e9, 0.02);
  }
}

TEST(Metrics, AnUnknownNameSaysWhenTheVendorsTablesAreMissing) {
  // The tables are looked for beside the program.
  const Result result = Shell(R"sh(cp "$(command -v pmuagent)" .
    plan="./pmuagent plan --cpu-id GenuineIntel-6-8F-8"
    $plan -M tma_dram_bound; $plan -e no_such.event; ./pmuagent list tma_dram_bound)sh");
  EXPECT_THAT(
      result.err,
      ContainsRegex("^([^\n]*tables of names are not installed[^\n]*\n([^p][^\n]*\n)*){3}$"));
}

TEST(Metrics, AnUnknownOneNamesThoseThatExist) {
  const Result result = Shell("pmuagent plan --cpu-id AuthenticAMD-23-31-0 -M topdown");
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, ContainsRegex("no top-down formula.*ipc"));
}

}  // namespace
}  // namespace pmuagent::live
