// Events, groups, skid and stacks in an NMI, on the scripted PMU.
#include "tests/guest/pmu/scripted_pmu.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "tests/live/chains.h"
#include "tests/live/scripted_pmu.h"

namespace pmuagent::live {
namespace {

using testing::_;
using testing::AllOf;
using testing::ContainsRegex;
using testing::Ge;
using testing::Le;
using testing::Not;
using testing::Pair;

double EndingIn(const Recording& run, const std::string& event, const std::string& leaves) {
  return run.Sum(event, [&](const json&, const std::string& folded) {
    return absl::EndsWith(folded, leaves);
  });
}

// The other tests believe the PMU, so perf checks it first.
TEST_F(ScriptedPmu, PerfSeesItsCountsSkidAndDataAddresses) {
  const Result result = Shell(R"(perf stat -x ' ' -e cache-misses:u scripted bursts 1
    perf record -q -d -c 10007 -e cache-misses:pp -o precise scripted skid 50
    perf script -i precise -F addr,ip,sym | sort | uniq -c
    perf record -q -c 10007 -e cache-misses -o late scripted skid 50 2>/dev/null
    perf script -i late -F ip,sym | sort | uniq -c | sed 's/$/ late/')");
  const auto misses = static_cast<uint64_t>(TruthOf("missing", result) + TruthOf("clean", result));
  EXPECT_THAT(result.err, HasSubstr(absl::StrCat("\n", misses, "  cache-misses")));
  const auto table = static_cast<uint64_t>(TruthOf("table", result));
  EXPECT_THAT(result.out, ContainsRegex(absl::StrCat(" (49|50) +", absl::Hex(table),
                                                     " +[0-9a-f]+ calls_first\n")));
  EXPECT_THAT(result.out, ContainsRegex(" (49|50) +[0-9a-f]+ interrupted late\n"));
}

TEST_F(ScriptedPmu, WithoutBpfItsSharesAndPreciseSamplesAreRight) {
  const Recording run = Record("--no-bpf -F 99 -e '<cycles,cache-misses>' -- scripted bursts 20");
  const double all = TruthOf("missing", run.result) + TruthOf("clean", run.result);
  EXPECT_EQ(run.Book("cache-misses", "total"), all);
  EXPECT_NEAR(run.ShareWith("cache-misses", ";main;bursts;clean;"),
              TruthOf("clean", run.result) / all, 0.04);
  EXPECT_NEAR(run.Book("cache-misses", "attributed") / all, 1, 0.05);
  EXPECT_NEAR(run.ShareWith("cycles", ";clean;"), 0.9, 0.04);
  const Recording precise = Record("--no-bpf -c 10007 -e cache-misses:pp -- scripted skid 50");
  EXPECT_GT(precise.ShareWith("cache-misses:pp", ";calls_first;"), 0.1);
  EXPECT_EQ(precise.WholeWith("cache-misses:pp", ";interrupted;"), 0);
}

TEST_F(ScriptedPmu, MultiplexedGroupsAreScaled) {
  const std::string group = " -e '{cache-misses,r1,r2,r3}'";
  const Recording run = Record("-F 499" + group + group + group + " -- scripted bursts 5 730000");
  for (const char* name : {"cache-misses", "cache-misses#2", "cache-misses#3"}) {
    EXPECT_NEAR(run.Book(name, "coverage"), 1.0 / 3, 0.03);
    EXPECT_NEAR(run.WholeWith(name, ";missing;") / TruthOf("missing", run.result), 1, 0.1);
  }
}

TEST_F(ScriptedPmu, TopdownGivesEachFunctionItsOwnFractions) {
  // Level 2 needs more counters than there are, so with it the groups take turns.
  for (const char* options :
       {"-M topdown -- scripted pipelines 10", "-M topdown1 -F 99 -- scripted pipelines 30"}) {
    SCOPED_TRACE(options);
    const Recording run = Record(absl::StrCat("--sort symbol ", options));
    std::cout << options << ": off by " << ExpectTruePipelines(run, 0.08) << " at most\n";
  }
}

TEST_F(ScriptedPmu, Level1AddsUpWithSmtContention) {
  // Without the watchdog there is a counter for its event.
  for (const int watchdog : {0, 1}) {
    Set("watchdog", watchdog);
    const Recording run = Record("-M topdown1 -- scripted pipelines 2");
    EXPECT_THAT(run["events"], testing::SizeIs(6 - watchdog));
    EXPECT_NEAR(run["metrics"]["smt_contention"], 0.05, 0.01);
    double sum = 0;
    for (const json& fraction : run["metrics"]) sum += fraction.get<double>();
    EXPECT_NEAR(sum, 1, 0.01);
  }
}

TEST_F(ScriptedPmu, TopdownIsEmptyWhereARawEventCountsNothing) {
  Set("silent_sources", 1 << FRONT_END_SLOTS);
  for (const char* command : {"record", "record --no-bpf", "stat"}) {
    SCOPED_TRACE(command);
    const Result result = Shell(
        absl::StrCat("pmuagent ", command, " -M topdown1 --format json -- scripted pipelines 1"));
    const json metrics = json::parse(result.out)["metrics"];
    EXPECT_TRUE(metrics["frontend_bound"].is_null());
    EXPECT_NEAR(metrics["backend_bound"], 1.0 / 3, 0.08);
    EXPECT_THAT(result.out, HasSubstr("accepts it and counts nothing"));
  }
}

TEST_F(ScriptedPmu, TopdownKeepsItsEventsTogetherOnFewerCounters) {
  Set("watchdog", 0);
  Set("reserved_counters", 3);
  const Recording run = Record("-M topdown1 -F 499 --sort symbol -- scripted pipelines 20");
  std::map<int, int> sizes;
  for (const json& event : run["events"]) ++sizes[event["group"]];
  EXPECT_THAT(sizes, testing::UnorderedElementsAre(Pair(_, 3), Pair(_, 3)));
  ExpectTruePipelines(run, 0.08);
}

TEST_F(ScriptedPmu, CountersThatAHypervisorWithholdsAreNotUsed) {
  RunFreely();
  Set("working_counters", 4);
  const Result result = Shell(R"(pmuagent stat --format json \
    -e '{instructions,instructions,instructions,instructions}:W' -- workload known_lengths 100)");
  const json events = json::parse(result.out)["events"];
  ASSERT_THAT(events, testing::SizeIs(4));
  for (const json& event : events)
    EXPECT_NEAR(event["scaled_total"].get<double>() / 400e6, 1, 0.05) << event;
}

TEST_F(ScriptedPmu, TopdownLeadsToALineOfSource) {
  const Result result = Shell(R"(set -e; pmuagent -M topdown1 -o p.pb.gz -- scripted pipelines 3
    pmuagent report p.pb.gz --sort symbol --rows 3
    pmuagent report p.pb.gz --annotate waiting | grep -v nop)");
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.out, HasSubstr("\nstarved waits for its instructions"));
  EXPECT_THAT(result.out, HasSubstr("\nguessing does work that is thrown away"));
  EXPECT_THAT(result.out, HasSubstr("\nwaiting waits for memory"));
  EXPECT_THAT(
      result.out,
      ContainsRegex("(7[6-9]|8[0-3])\\.[0-9]%( +[~0-9.%±]+){2} +scripted.c:[0-9]+ [^\n]*waiting"));
}

TEST_F(ScriptedPmu, StatGivesTheWorkloadsOwnCounts) {
  const Result result = Shell("pmuagent stat -e cache-misses --format json -- scripted bursts 1");
  EXPECT_EQ(json::parse(result.out)["events"][0]["attributed"],
            TruthOf("missing", result) + TruthOf("clean", result));
}

TEST_F(ScriptedPmu, APreciseEventNamesItsData) {
  const Recording run =
      Record("--data -c 10007 -e cache-misses:pp --sort data -- scripted skid 50");
  EXPECT_EQ(run["rows"][0]["keys"]["data"], "table");
  EXPECT_NEAR(
      run["rows"][0]["values"]["cache-misses:pp"].get<double>() / TruthOf("each", run.result), 4,
      0.1);
}

TEST_F(ScriptedPmu, MemLoadsGetsTheEventThatItsDriverNeeds) {
  for (const char* options :
       {"-e mem-loads", "-e '{mem-loads-aux,mem-loads}'",
        "-e '{cycles,mem-loads}' --value mem-loads", "--no-bpf -e mem-loads"}) {
    SCOPED_TRACE(options);
    const Recording run =
        Record(absl::StrCat("--data --sort data ", options, " -- scripted skid 2500"));
    double in_table = 0;
    for (const json& row : run["rows"])
      in_table += row["keys"]["data"] == "table" ? row["values"]["mem-loads"].get<double>() : 0;
    EXPECT_NEAR(in_table / TruthOf("each", run.result), 4, 0.1);
  }
}

TEST_F(ScriptedPmu, DataRefusesAnEventWithoutAddresses) {
  const Result result = Shell("pmuagent --data -e instructions -- true");
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err,
              AllOf(HasSubstr("instructions has no data address"), HasSubstr("mem-loads")));
}

TEST_F(ScriptedPmu, IbsIsPreciseWithoutBeingAsked) {
  const Recording run = Record("-e ibs_op// -- scripted skid 300");
  const Recording copied = Record("--no-bpf -a -e ibs_op// -- scripted skid 300");
  for (const char* function : {"returns_first;miss;", "calls_first;miss;"}) {
    EXPECT_NEAR(run.ShareWith("ibs_op//", absl::StrCat(";main;skid;", function)), 0.25, 0.02);
    EXPECT_NEAR(copied.ShareWith("ibs_op//", absl::StrCat(";main;skid;", function)), 0.25, 0.02);
  }
}

TEST_F(ScriptedPmu, WhatIbsFiltersOutIsNotTakenForDroppedOverflows) {
  const Recording run = Record("-c 4000000 -e ibs_op/ldlat=128/ -- scripted bursts 1");
  EXPECT_NEAR(run.Book("ibs_op/ldlat=128/", "attributed") / 3e9, 0.25, 0.01);
  EXPECT_NEAR(run.Book("ibs_op/ldlat=128/", "filtered") / 3e9, 0.75, 0.01);
  EXPECT_EQ(run.Book("ibs_op/ldlat=128/", "dropped"), 0);
}

TEST_F(ScriptedPmu, EachPrivilegeLevelHasItsOwnTotal) {
  const Recording run = Record("-e cache-misses:u,cache-misses:k -- scripted levels 100");
  EXPECT_EQ(run.Book("cache-misses:u", "total"), TruthOf("clean", run.result));
  EXPECT_EQ(run.Book("cache-misses:k", "total"), TruthOf("run_kernel", run.result));
}

TEST_F(ScriptedPmu, APreciseLeafJoinsTheInterruptedStack) {
  const Recording run = Record("-c 10007 -e cache-misses:pp -- scripted skid 200");
  const double each = TruthOf("each", run.result);
  for (const char* function :
       {"returns_first;miss", "calls_first;miss", "enters_kernel_first;miss"}) {
    const std::string leaves = absl::StrCat(";main;skid;", function, ";");
    EXPECT_NEAR(EndingIn(run, "cache-misses:pp", leaves) / each, 1, 0.02) << function;
    EXPECT_NEAR(run.WholeWith("cache-misses:pp", leaves) / each, 1, 0.02) << function;
  }
  // The kernel's own stack is gone by then, so this one is not whole.
  EXPECT_NEAR(EndingIn(run, "cache-misses:pp",
                       ";main;skid;leaves_kernel_first;scripted_pmu_interrupt_[k];") /
                  each,
              1, 0.02);
}

TEST_F(ScriptedPmu, AUserEventThatSkidsIntoTheKernelStaysInUserCode) {
  const Recording run = Record("-c 10007 -e cache-misses:u -- scripted skid 100");
  EXPECT_EQ(run.ShareWith("cache-misses:u", "_[k];"), 0);
  EXPECT_NEAR(run.ShareWith("cache-misses:u", ";enters_kernel_first;"), 0.25, 0.02);
}

TEST_F(ScriptedPmu, AGroupTakesThePrecisionAtWhichAllOfItOpens) {
  const std::string command = " -- scripted bursts 1";
  const Recording pebs = Record("-e '{cycles,cache-references,cache-misses}:P'" + command);
  EXPECT_EQ(pebs.Book("cycles:P", "precise_ip"), 2);
  EXPECT_EQ(pebs.Book("cache-references:P", "precise_ip"), 0);
  EXPECT_EQ(pebs.Book("cache-misses:P", "precise_ip"), 2);
  EXPECT_NEAR(pebs.ShareWith("cache-misses:P", ";missing;"), 0.917, 0.04);
  EXPECT_EQ(pebs.Book("cycles:P", "dropped"), 0);

  Set("ibs", 1);
  const Recording ibs =
      Record("-e '{cycles,cache-misses}:P,cycles:P,cycles/period=3000017/pp'" + command);
  EXPECT_EQ(ibs.Book("cycles:P", "precise_ip"), 0);
  EXPECT_EQ(ibs.Event("cache-misses:P")["status"], "ok");
  EXPECT_EQ(ibs.Book("cycles:P#2", "precise_ip"), 2);
  EXPECT_NEAR(ibs.Book("cycles/period=3000017/pp", "samples"), 1000, 2);
}

TEST_F(ScriptedPmu, AnIbsPeriodFollowsTheRate) {
  Set("ibs", 1);
  // Only one of two processes counts, so there are half as many cycles as the first guess has.
  const Recording run = Record(
      "-F 199 -e cycles:pp -- taskset 1 sh -c 'workload plain 100000 & scripted bursts 5; kill "
      "$!'");
  EXPECT_NEAR(run.Book("cycles:pp", "samples") / run["duration_s"].get<double>() / 199, 1, 0.2);
}

TEST_F(ScriptedPmu, AGuestsCountsAreLeftOutUnlessAskedFor) {
  const Recording run =
      Record("-e cache-misses,cache-misses/name=both/GH -- scripted hypervisor 500");
  const double host = TruthOf("clean", run.result);
  EXPECT_EQ(run.Book("cache-misses", "total"), host);
  EXPECT_EQ(run.WholeWith("cache-misses", ";run_guest;"), 0);
  EXPECT_EQ(run.Book("both", "total"), host + TruthOf("run_guest", run.result));
  for (const int wants : {1, -1}) {
    Set("wants_exclude_guest", wants);
    const Recording picky =
        Record("--strict -e '{cycles,cache-misses}' -- scripted hypervisor 100");
    EXPECT_EQ(picky.Event("cycles")["exclude_guest"], wants == 1);
  }
}

TEST_F(ScriptedPmu, AGroupThatTheWatchdogLeavesNoRoomForIsMendedAtTheStart) {
  const Recording run = Record("-e '{cycles,r1,r2,r3,r4,cache-misses}' -- scripted bursts 1");
  EXPECT_GT(run.ShareWith("cycles", ";clean;"), 0.85);
  EXPECT_THAT(run.Event("cache-misses")["reason"], HasSubstr("too many members"));
  const Recording weak = Record("-e '{cycles,r1,r2,r3,r4,cache-misses}:W' -- scripted bursts 1");
  EXPECT_GT(weak.ShareWith("cache-misses", ";missing;"), 0.8);
  // An event for a task is tried only while the agent is on that event's CPU.
  const Result counted = Shell(R"sh(taskset -c $(($(nproc) - 1)) pmuagent stat --format json \
    -e '{cycles,r1,r2,r3,r4,cache-misses}' -- scripted bursts 1)sh");
  EXPECT_EQ(json::parse(counted.out)["events"][0]["attributed"], 3e9);
}

TEST_F(ScriptedPmu, TheCountsOfDroppedOverflowsGoToNoOtherStack) {
  const Recording run =
      Record("-c 150001 -e '{cache-misses,instructions}:S' -- scripted dropped 20");
  EXPECT_NEAR(run.WholeWith("cache-misses", ";clean;") / TruthOf("clean", run.result), 1, 0.03);
  EXPECT_NEAR(run.Book("cache-misses", "dropped") / TruthOf("missing", run.result), 1, 0.07);
  EXPECT_THAT(run.result.err, HasSubstr("dropped over 2% of the overflows"));
}

TEST_F(ScriptedPmu, TheCountsOfDroppedSoftwareOverflowsGoToNoOtherStack) {
  for (const char* event : {"page-faults/period=1/", "page-faults/period=7/", "page-faults"}) {
    SCOPED_TRACE(event);
    // The 1,000 faults of the first bursts are dropped, and the 100 of the last are not.
    const Recording run = Record(absl::StrCat("-e ", event, " -- sh -c 'cd ", kParameters,
                                              "; echo 1 >bpf_is_busy; traced rare_bursts 10; echo "
                                              "0 >bpf_is_busy; traced rare_bursts 1'"));
    EXPECT_GE(run.Book(event, "unsampled"), 1000);
    EXPECT_LT(run.Book(event, "attributed"), 1000);
    EXPECT_NEAR(run.WholeWith(event, ";rare_bursts;"), 100, 20);
  }
}

// One function only takes page faults and the other only makes system calls, so the registers of
// the entry before are always the wrong function's.
TEST_F(ScriptedPmu, AnNmiInEntryCodeFindsTheRightUserRegisters) {
  RunFreely();
  const Recording run = Record("-c 1500007 -e cycles -- workload enter_kernel 12000");
  const auto sum = [&](const char* entry, const char* function) {
    return run.Sum("cycles", [&](const json&, const std::string& folded) {
      return absl::StrContains(folded, function) && absl::StrContains(folded, entry) &&
             !absl::StrContains(folded, "do_syscall_64") &&
             !absl::StrContains(folded, ";exc_page_fault") && !absl::StrContains(folded, "sysvec");
    }) / 1500007;
  };
  EXPECT_GT(sum(";entry_SYSCALL_64", ";main;enter_kernel;by_system_call;"), 100);
  EXPECT_GT(sum(";asm_exc_page_fault", ";main;enter_kernel;by_page_fault;"), 10);
  EXPECT_EQ(sum(";entry_SYSCALL_64", ";by_page_fault;"), 0);
  EXPECT_EQ(sum(";asm_exc_page_fault", ";by_system_call;"), 0);
  const double cut = run.Sum("cycles", [](const json& stack, const std::string& folded) {
    return stack["complete"] == false && !absl::StrContains(folded, "enter_kernel");
  }) / 1500007;
  EXPECT_NEAR(cut, run["agent"]["samples_cut_in_kernel_entry"].get<double>(), 10);
  EXPECT_LT(cut, run.Book("cycles", "samples") / 100);
}

TEST_F(ScriptedPmu, ABusyRingCutsStacksUnderItsOwnReason) {
  Set("busy_ring", 1);
  // The agent has not heard of the program that the shell runs, and now cannot be told.
  const Recording run = Record("-F 199 -e cycles -- sh -c 'scripted bursts 1; true'");
  EXPECT_NEAR(run.Book("cycles", "attributed") / 3e9, 1, 0.05);
  EXPECT_EQ(run["agent"]["samples_cut_for_busy_ring"], run.Event("cycles")["samples"]);
  EXPECT_EQ(run["agent"]["samples_cut_for_lack_of_room"], 0);
  EXPECT_THAT(run.result.err, AllOf(HasSubstr("was locked"), Not(HasSubstr("--ring-kib"))));
}

TEST_F(ScriptedPmu, ABusyMapLosesSamplesUnderItsOwnReason) {
  Set("busy_map_percent", 100);
  const Recording run = Record("-c 5000003 -e cycles -- scripted bursts 1");
  EXPECT_NEAR(run.Book("cycles", "lost") / 3e9, 1, 0.05);
  EXPECT_NEAR(run["agent"]["samples_lost_to_busy_map"].get<int>(), 3e9 / 5000003, 5);
  EXPECT_THAT(run.result.err, HasSubstr("locked"));
}

TEST_F(ScriptedPmu, EachRuntimeHasItsFramesInAnNmi) {
  RunFreely();
  for (const auto& [start, chain] : kChainPrograms) {
    const Recording run(absl::StrCat(start, R"( spin 999000 &
        until [ -e ready ]; do sleep 0.1; done; sleep 0.3; pmuagent --format json -e cycles:u -F 299 -d 1 -p $!)"));
    // In a slow guest, the JVM may still be compiling.
    const double compiling = run.ShareWith("cycles:u", ";CompileBroker::compiler_thread_loop;");
    EXPECT_GE(run.ShareWith("cycles:u", chain) / (1 - compiling), 0.9)
        << start << run["stacks"].dump().substr(0, 1500);
  }
}

TEST_F(ScriptedPmu, CallsAcrossAnUnseenSwitchAreReportedAsUnknown) {
  Set("hide_switches_in", 1);
  const Result result = Shell(R"sh(workload alternate 1000000000 &
    pmuagent trace --format json traced:request -e faults -- traced requests 100)sh");
  const json function = json::parse(result.out)["functions"][0];
  EXPECT_EQ(function["calls"], 100);
  // From Linux 6.16 on, a second hook runs in the task that was switched in, and mends that.
  if (Shell("grep -q __tracepoint_sched_exit_tp /proc/kallsyms").status == 0) {
    EXPECT_EQ(function["without_counts"], 0);
    EXPECT_NEAR(function["summary"]["faults"]["p100"], 40, 1);
    return;
  }
  EXPECT_THAT(function["without_counts"].get<int>(), AllOf(Ge(10), Le(12)));
  // The calls that sleep are the only ones that fault.
  EXPECT_EQ(function["summary"]["faults"]["p100"], 0);
  EXPECT_TRUE(function["histograms"]["latency"].back()["means"]["faults"].is_null());
}

TEST_F(ScriptedPmu, CountsBeforeAnUnseenSwitchGoToNoOtherProcess) {
  Set("hide_switches", 1);
  const Recording run(R"sh(cp "$(command -v workload)" unseen; ./unseen alternate 1000000000 &
    pmuagent --format json --exact -F 499 -e '{cpu-clock,faults}:S' -- traced compete 500)sh");
  EXPECT_GT(run["agent"]["context_switches_missed"], 10);
  EXPECT_LT(run.WholeWith("faults", ";compete;"), 100);
  for (const json& process : run["exact"]["processes"]) {
    if (process["comm"] != "traced") continue;
    EXPECT_LT(process["values"].value("faults", 0), 200);
  }
}

// The script gives the module the places in selftest's workloads where each event is to count.
std::map<std::string, std::string> SelftestWithMissesIn(const std::string& function,
                                                        const std::string& checks) {
  RunFreely();
  const Result result = Shell(absl::StrCat(
      R"sh(symbols=$(nm -DS "$(command -v pmuagent)")
    at() { echo "$symbols" | awk "\$NF == \"selftest_$1\" { print \"0x\" \$${2:-1} }"; }
    hot() { echo "$1,$(at $2),$(($(at $2) + $(at $2 2))),${3:-0}"; }
    echo "$(hot 3 )sh",
      function, R"sh(),$(hot 5 unpredictable),$(hot 4 long_loop $(at branch_start))" >)sh",
      kParameters, "hot_code; pmuagent selftest --format json ", checks));
  return StatusesOfChecks(result);
}

TEST_F(ScriptedPmu, SelftestPassesEveryCheck) {
  const auto statuses = SelftestWithMissesIn("missing", "");
  EXPECT_GE(statuses.size(), 18);
  EXPECT_THAT(statuses, testing::Each(testing::Pair(testing::_, "pass")));
}

TEST_F(ScriptedPmu, SelftestFailsOnAPmuThatMiscounts) {
  Set("miscount_percent", 1);
  EXPECT_THAT(SelftestWithMissesIn("hitting", "instruction-count cache-misses"),
              testing::ElementsAre(testing::Pair("cache-misses", "fail"),
                                   testing::Pair("instruction-count", "fail")));
}

}  // namespace
}  // namespace pmuagent::live
