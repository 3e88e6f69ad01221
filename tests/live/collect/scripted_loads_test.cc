// Totals and shares on the scripted PMU under the kernel's own limits, whatever the load does.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include "tests/live/scripted_pmu.h"

namespace pmuagent::live {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::Not;

struct Load {
  const char* name;
  const char* command;
};
// The first wakes often and briefly, as an idle host's daemons do.
constexpr Load kIdle = {"idle", "scripted pipelines 30 20000 200"};
constexpr Load kWaking = {"waking", "scripted pipelines 30 500000 10000"};
constexpr Load kBursty = {"bursty", "scripted pipelines 30 3000000 300000"};
constexpr Load kSteady = {"steady", "scripted pipelines 10"};

double Shown(const Recording& run, const std::string& event) {
  return run.Sum(event, [](auto&...) { return true; }) / TruthOf(event, run.result);
}

// The kernel's note of its lower limit is no fault of the run's.
void ExpectNoWarning(const Result& result) {
  for (const absl::string_view line : absl::StrSplit(result.err, '\n')) {
    if (line.find("has lowered its limit") == absl::string_view::npos) {
      EXPECT_THAT(std::string(line), Not(HasSubstr("warning")));
    }
  }
}

// Returns how many there were.
double ExpectTrueTotalsDespiteThrottles(const std::string& options, const Load& load) {
  SCOPED_TRACE(options + " -- " + load.command);
  const Recording run = Record(absl::StrCat(options, " -- ", load.command));
  const double cycles = Shown(run, "cycles");
  const double instructions = Shown(run, "instructions");
  const double throttles = run.Book("cycles", "throttles") + run.Book("instructions", "throttles");
  std::cout << absl::StrFormat("%s, %s: cycles %.1f%%, instructions %.1f%%, %.0f throttles\n",
                               load.name, options, 100 * cycles, 100 * instructions, throttles);
  EXPECT_NEAR(cycles, 1, 0.03);
  EXPECT_NEAR(instructions, 1, 0.03);
  EXPECT_NEAR(instructions / cycles, 1, 0.05);
  EXPECT_THAT(run.result.err, Not(HasSubstr("throttled")));
  return throttles;
}

void ExpectTrueTotals(const std::string& options, const Load& load) {
  EXPECT_EQ(ExpectTrueTotalsDespiteThrottles(options, load), 0) << options << " " << load.name;
}

void ExpectTrueTopdown(const std::string& options, const Load& load) {
  SCOPED_TRACE(options + " -- " + load.command);
  const Recording run = Record(absl::StrCat("-M topdown1 ", options, " -- ", load.command));
  double worst = 0;
  // The three functions take equal times.
  for (const auto& [name, truth] : {std::pair{"frontend_bound", 0.70 / 3},
                                    {"bad_speculation", 0.65 / 3},
                                    {"backend_bound", 1.0 / 3},
                                    {"retiring", 0.5 / 3},
                                    {"smt_contention", 0.05}}) {
    EXPECT_NEAR(run["metrics"][name], truth, 0.05) << name;
    worst = std::max(worst, std::abs(run["metrics"][name].get<double>() - truth));
  }
  std::cout << absl::StrFormat("%s, %s: top-down is off by %.3f\n", load.name, options, worst);
  EXPECT_THAT(run.result.err, Not(HasSubstr("throttled")));
}

// The whole matrix takes long, so CI leaves it out.
using ScriptedPmuMatrix = ScriptedPmu;
TEST_F(ScriptedPmuMatrix, EveryLoadAtEveryFrequency) {
  for (const Load* load : {&kIdle, &kWaking, &kBursty, &kSteady}) {
    for (const char* frequency : {"-F 19", "-F 99", "-F 1999"}) {
      ResetLimit();
      ExpectTrueTotals(frequency, *load);
      ExpectTrueTopdown(frequency, *load);
    }
    ResetLimit();
    ExpectTrueTotals("--no-bpf", *load);
    ExpectTrueTotals("--no-bpf -a -F 99", *load);
  }
}

TEST_F(ScriptedPmu, AWakingCpuIsNotThrottled) {
  ExpectTrueTotals("", kWaking);
  ExpectTrueTotals("-F 19", kWaking);
  ExpectTrueTotals("-F 99", kIdle);
  ExpectTrueTopdown("-F 99", kWaking);
}

TEST_F(ScriptedPmu, AWakingCpuIsNotThrottledWithoutBpf) {
  ExpectTrueTotals("--no-bpf", kWaking);
  ExpectTrueTotals("--no-bpf -a -F 99", kWaking);
}

// Without BPF each process has counters of its own, and leaves the rest of their periods unsampled.
TEST_F(ScriptedPmu, ShortProcessesHaveTheirTrueIpcWithoutBpf) {
  const Result result = Shell(R"(pmuagent --no-bpf -M ipc --sort comm -o p.json -o p.txt -- sh -c '
    for i in $(seq 60); do scripted hypervisor 3 2>/dev/null; sleep 0.01; done'; cat p.json; cat p.txt >&2)");
  const json profile = json::parse(result.out);
  EXPECT_NEAR(profile["metrics"]["ipc"], 2.4, 0.001);
  const json& row = profile["rows"][0];
  EXPECT_NEAR(row["metrics"]["ipc"], 2.4, row["margins"]["ipc"]) << result.err;
}

// With nohz_full a CPU takes no ticks even while it is busy, so any period is throttled in the end.
class TicklessScriptedPmu : public ScriptedPmu {
  void SetUp() override {
    if (Shell("grep -qx 1 /sys/devices/system/cpu/nohz_full").status != 0)
      GTEST_SKIP() << "needs the guest pmu-tickless";
    ScriptedPmu::SetUp();
  }
};

TEST_F(TicklessScriptedPmu, AThrottledCounterIsRestartedAndScaled) {
  for (const char* options : {"", "--no-bpf", "--no-bpf -a -F 99"}) {
    for (const Load& load : {Load{"steady", "scripted pipelines 6"},
                             Load{"brief", "scripted pipelines 15 20000 2000"}})
      EXPECT_GT(ExpectTrueTotalsDespiteThrottles(options, load), 0) << options << " " << load.name;
  }
}

// At an IPC of 2.4 the two overflow together, so a throttle of one swallows the other's interrupt.
TEST_F(TicklessScriptedPmu, ASiblingThatAThrottleHasSilencedIsRestartedAtOnce) {
  const std::string sibling = "instructions/period=7200000/";
  for (const char* options : {"", "--no-bpf -a"}) {
    ResetLimit();
    const Recording run = Record(absl::StrCat(options, " -e '{cycles/period=3000000/,", sibling,
                                              "}' -- scripted pipelines 3"));
    EXPECT_GT(run.Book(sibling, "throttles"), 0) << options;
    EXPECT_LT(run.Book(sibling, "unsampled") / run.Book(sibling, "total"), 0.03) << options;
  }
}

// A clock is throttled at any period on a CPU that takes no ticks, whether it is idle or busy.
void ExpectAClockToLeaveItsGroupAlone(const char* command) {
  for (const char* options : {"-F 999", "--no-bpf -a -F 499"}) {
    SCOPED_TRACE(absl::StrCat(options, " -- ", command));
    WriteSetting(kLimitFile, 4000);
    const Recording run =
        Record(absl::StrCat(options, " -e '{cycles/period=1000000007/,cpu-clock}' -- ", command));
    const json& cycles = run.Event("cycles/period=1000000007/");
    EXPECT_EQ(cycles["total"], TruthOf("cycles", run.result));
    EXPECT_EQ(cycles["coverage"], 1);
  }
}

TEST_F(ScriptedPmu, AWakingCpusClockLeavesItsGroupAlone) {
  ExpectAClockToLeaveItsGroupAlone("scripted pipelines 3 20000 200");
}

TEST_F(TicklessScriptedPmu, AClockLeavesItsGroupAlone) {
  ExpectAClockToLeaveItsGroupAlone("scripted pipelines 3");
}

// Linux 6.10 to 6.15 restart a throttled sibling only when its task comes back to the CPU. So the
// child has a CPU to itself, where there are two.
TEST_F(ScriptedPmu, AChildsThrottledSiblingIsRestartedWithoutBpf) {
  WriteSetting(kLimitFile, 4000);
  const Recording run(absl::StrCat("export limit=", kLimitFile, R"( last_cpu=$(($(nproc) - 1))
    taskset -c 0 pmuagent --format json --no-bpf -- sh -c 'taskset -c $last_cpu scripted bursts 7 &
      for cut in 1 2 3 4 5; do sleep 1; echo 250 >$limit; sleep 0.03; echo 4000 >$limit; done; wait')"));
  const json& instructions = run.Event("instructions");
  EXPECT_GT(instructions["throttles"], 0);
  ASSERT_FALSE(instructions["scaled_total"].is_null()) << instructions;
  // For 7 s, at 3 GHz and an IPC of 2.4.
  EXPECT_NEAR(instructions["scaled_total"].get<double>() / (7 * 3e9 * 2.4), 1, 0.03)
      << instructions;
}

// A row is the share of cycles, two more columns, and the share of misses.
std::string RowOf(const std::string& cycles, const std::string& misses, const std::string& symbol) {
  return absl::StrCat("\n *(", cycles, ")\\.[0-9]+% +[^ ]+ +[^ ]+ +(", misses, ")\\.[^\n]* ",
                      symbol, "\n");
}

constexpr char kMainCommand[] = "pmuagent --duration 30 --events '<cycles,cache-misses>'";

TEST_F(ScriptedPmu, TheMainCommandNamesTheRightFunctionOnABusyHost) {
  const Result result = Shell(absl::StrCat("scripted bursts 40 & ", kMainCommand));
  EXPECT_EQ(result.status, 0);
  ExpectNoWarning(result);
  EXPECT_THAT(result.out, HasSubstr("cache-misses counts misses in the L2 cache"));
  EXPECT_THAT(result.out, ContainsRegex(RowOf("8[89]|9[01]", "[6-9]", "clean")));
  EXPECT_THAT(result.out, ContainsRegex(RowOf("8|9|10|11", "9[0-3]", "missing")));
}

TEST_F(ScriptedPmu, TheMainCommandGivesTheTrueTotalOnAnIdleHost) {
  const Recording run(absl::StrCat("(scripted await 3; scripted pipelines 22 500000 10000) & ",
                                   kMainCommand, " --format json; wait"));
  ExpectNoWarning(run.result);
  for (const char* event : {"cycles", "cache-misses"}) {
    EXPECT_EQ(run.Book(event, "total"), TruthOf(event, run.result));
    EXPECT_NEAR(Shown(run, event), 1, 0.03);
    EXPECT_EQ(run.Book(event, "throttles"), 0);
    std::cout << event << ": " << Shown(run, event) << " of the truth\n";
  }
  EXPECT_GT(run.ShareWith("cache-misses", ";waiting;"), 0.95);
  EXPECT_NEAR(run.ShareWith("cycles", ";waiting;"), 1.0 / 3, 0.04);
}

void ExpectTrueSharesOfBursts(int frequency, int cycle_ms) {
  SCOPED_TRACE(absl::StrCat(frequency, " Hz, a burst every ", cycle_ms, " ms"));
  // The guest's clock leaps while it waits for a file of the host's, and a CPU that has been idle
  // gets extra samples when it wakes. So the load starts from memory, and opens no library.
  const Recording run(
      absl::StrCat("cp \"$(command -v scripted-static)\" load && pmuagent --format json -F ",
                   frequency, " -e '<cycles,cache-misses>' -- ./load bursts 60 ", 1000 * cycle_ms));
  const double all = TruthOf("missing", run.result) + TruthOf("clean", run.result);
  const double share = run.ShareWith("cache-misses", ";main;bursts;clean;");
  const double unsampled = run.Book("cache-misses", "unsampled") / all;
  const double nominal = run["duration_s"].get<double>() * frequency;
  const double samples = run.Book("cache-misses", "samples") / nominal;
  std::cout << frequency << " Hz, " << cycle_ms << " ms: clean has " << share << ", unsampled "
            << unsampled << ", samples " << samples << " of nominal\n";
  EXPECT_EQ(run.Book("cache-misses", "total"), all);
  EXPECT_NEAR(share, TruthOf("clean", run.result) / all, 0.04);
  EXPECT_NEAR(run.ShareWith("cache-misses", ";main;bursts;missing;"),
              TruthOf("missing", run.result) / all, 0.04);
  EXPECT_LE(unsampled, 0.03);
  EXPECT_THAT(samples, AllOf(testing::Ge(0.5), testing::Le(2)));
  EXPECT_NEAR(run.ShareWith("cycles", ";clean;"), 0.9, 0.04);
  EXPECT_NEAR(run.Book("cycles", "samples") / nominal, 1, 0.15);
}

TEST_F(ScriptedPmu, ABurstyEventGetsItsSharesAndItsSamples) {
  for (const auto& [frequency, cycle_ms] :
       {std::pair{19, 1000}, {99, 1000}, {19, 6000}, {99, 6000}, {19, 50}})
    ExpectTrueSharesOfBursts(frequency, cycle_ms);
}

TEST_F(ScriptedPmu, ALeapOfTheRateNeitherFloodsNorStopsTheCounter) {
  const Recording run = Record("-F 99 -e cache-misses -- scripted leap 3");
  EXPECT_LT(run.Book("cache-misses", "samples"), 6000);
  EXPECT_EQ(run.Book("cache-misses", "total"),
            TruthOf("quiet", run.result) + TruthOf("storm", run.result));
  EXPECT_NEAR(run.WholeWith("cache-misses", ";storm;") / TruthOf("storm", run.result), 1, 0.03);
}

TEST_F(ScriptedPmu, TheWindowsOfADaemonAddUpAcrossChangesOfPeriod) {
  const Recording run(R"(pmuagent daemon -e cache-misses --interval 2 --max-overhead 100 \
      --spool spool -- scripted bursts 12 3000000 && pmuagent report spool --format json)");
  const double all = TruthOf("missing", run.result) + TruthOf("clean", run.result);
  EXPECT_EQ(run.Book("cache-misses", "total"), all);
  EXPECT_NEAR(run.ShareWith("cache-misses", ";missing;"), TruthOf("missing", run.result) / all,
              0.04);
}

TEST_F(ScriptedPmu, FaultsSampleInAHardwareGroupWithoutBpf) {
  RunFreely();
  for (const char* group : {"{cycles,page-faults}", "{page-faults,cycles}:S"}) {
    const Recording run =
        Record(absl::StrCat("--no-bpf -e '", group, "' -- workload alternate 20000"));
    EXPECT_NEAR(run.Book("page-faults", "total") / run.Truth(), 1, 0.02) << group;
    EXPECT_NEAR(run.WholeWith("page-faults", ";alternate;fault;") / run.Truth(), 1, 0.1) << group;
    EXPECT_GT(run.Book("cycles", "total"), 0) << group;
  }
}

// The faults' twin overflows all the time, also while their group waits for its turn.
TEST_F(ScriptedPmu, FaultsInAMultiplexedGroupAreScaledOnce) {
  RunFreely();
  const Recording run = Record(
      "-F 99 -e '{cycles,cycles:u,cycles:k,page-faults},{instructions,instructions:u,"
      "instructions:k}' -- workload alternate 40000");
  EXPECT_NEAR(run.Book("page-faults", "coverage"), 0.5, 0.1);
  EXPECT_NEAR(run.WholeWith("page-faults", ";alternate;fault;") / run.Truth(), 1, 0.15);
}

TEST_F(ScriptedPmu, ADaemonHasTheTrueTotalsOfAWakingCpu) {
  const Recording run(absl::StrCat("pmuagent daemon --interval 5 --spool spool -- ",
                                   kWaking.command, " && pmuagent report spool --format json"));
  for (const char* event : {"cycles", "instructions"}) {
    EXPECT_EQ(run.Book(event, "total"), TruthOf(event, run.result));
    EXPECT_NEAR(Shown(run, event), 1, 0.03);
  }
}

TEST_F(ScriptedPmu, ALimitThatSlowNmisHaveLoweredIsReportedAndKeptTo) {
  RunFreely();
  const Recording run(absl::StrCat(
      "pmuagent --format json -F 9999 -e cycles -- workload plain 3000; cat ", kLimitFile, " >&2"));
  const double limit = run.Truth();
  EXPECT_LT(limit, 9999);
  EXPECT_GT(run["agent"]["sample_rate_limit_drops"], 0);
  EXPECT_THAT(run.result.err, HasSubstr(absl::StrCat("from 100000 to ", limit, " ")));
  EXPECT_LT(run.Book("cycles", "samples") / run["duration_s"].get<double>(), 0.8 * limit);
  EXPECT_LT(run.Book("cycles", "throttles"), 50);
  // What the warning says of raising it is true.
  const Result raised =
      Shell(absl::StrCat(R"(cd /proc/sys/kernel
    sample() { pmuagent -F 99 -e cycles -- workload plain 50 >/dev/null; cat )",
                         kLimitFile, R"(; }
    echo 100000 >)",
                         kLimitFile, R"(; sample
    echo 100000 >)",
                         kLimitFile, R"(; echo 0 >perf_cpu_time_max_percent; sample
    echo 25 >perf_cpu_time_max_percent)"));
  EXPECT_THAT(raised.out, testing::MatchesRegex("[0-9]{4}\n100000\n"));
}

TEST_F(ScriptedPmu, ALimitThatIsCutDuringTheRunCostsNextToNothing) {
  for (const auto& [options, limit] : {std::pair{"", 1000}, {"", 250}, {"--no-bpf", 1000}}) {
    SCOPED_TRACE(absl::StrCat(options, " at ", limit));
    ResetLimit();
    const Recording run(absl::StrCat("(sleep 4; echo ", limit, " >", kLimitFile,
                                     ") & pmuagent --format json ", options,
                                     " -- scripted pipelines 8"));
    EXPECT_NEAR(Shown(run, "cycles"), 1, 0.03);
    EXPECT_NEAR(Shown(run, "instructions"), 1, 0.03);
    EXPECT_THAT(run.result.err, Not(HasSubstr("throttled")));
  }
}

TEST_F(ScriptedPmu, WhatAShortPeriodHasSkewedIsEmptyWithTheReason) {
  for (const char* options : {"", "--no-bpf"}) {
    SCOPED_TRACE(options);
    const Recording run(absl::StrCat("pmuagent ", options, R"( -M ipc -o p.json -o p.pb.gz \
      -e '{cycles/period=3000017/,instructions/period=100003/}' -- scripted pipelines 3 500000 10000
      pmuagent report p.pb.gz >&2; pmuagent report --base p.pb.gz p.pb.gz --fail-above 5 >&2
      echo "the gate exits with $?" >&2; cat p.json)"));
    EXPECT_THAT(run.result.err, HasSubstr("the gate exits with 2"));
    const json& stopped = run.Event("instructions/period=100003/");
    EXPECT_LT(stopped["total"], 0.9 * TruthOf("instructions", run.result));
    EXPECT_GT(stopped["stopped_ns"], 30e6);
    EXPECT_LT(stopped["coverage"], 1);
    EXPECT_TRUE(stopped["scaled_total"].is_null());
    EXPECT_TRUE(run["metrics"]["ipc"].is_null());
    EXPECT_THAT(run.result.err,
                AllOf(HasSubstr("no figure for instructions"),
                      HasSubstr("stopped by the kernel for"), Not(HasSubstr("IPC"))));
    // From Linux 6.16 on, the leader stops with it.
    const json& leader = run.Event("cycles/period=3000017/");
    EXPECT_EQ(leader["scaled_total"].is_null(), leader["total"] != TruthOf("cycles", run.result));
  }
}

}  // namespace
}  // namespace pmuagent::live
