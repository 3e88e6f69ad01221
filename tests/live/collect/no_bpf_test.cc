// Sampling through perf's ring buffers: by choice, as an ordinary user, and on a kernel without
// BPF.
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "agent/base/files.h"
#include "tests/live/chains.h"
#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

using testing::ContainsRegex;
using testing::Not;

Recording WithoutBpf(const std::string& arguments) { return Record("--no-bpf " + arguments); }

double ShareOfWhole(const Recording& run, const std::string& event) {
  return run.ShareWith(event, ";");
}

TEST(NoBpf, ACommandHasWholeStacksWithItsThreadsAndChildren) {
  const Recording run = WithoutBpf(
      "-e cpu-clock -F 499 -- sh -c 'workload threads 300; workload children 300; workload deep "
      "300'");
  EXPECT_THAT(run.result.err, Not(HasSubstr("warning")));
  EXPECT_EQ(run["agent"]["samples_finished_in_kernel"], 0);
  for (const char* part : {"io-1;", "io-2;", ";main;plain;spin;", ";recurse;recurse;spin;"})
    EXPECT_NEAR(run.WholeWith("cpu-clock", part) / 300e6, 1, 0.3) << part;
}

// Whether the programs still load depends on how quick the kernel's verifier is.
TEST(NoBpf, IsNotBlamedOnTheKernelWhenTheAgentKeepsBeingStopped) {
  const Recording run(R"(# no BPF
      pmuagent --format json -e cpu-clock -- workload deep 100 & agent=$!
      (while kill -STOP $agent; do kill -CONT $agent; sleep 0.005; done 2>/dev/null) &
      wait $agent)");
  EXPECT_THAT(run.result.err, Not(HasSubstr("this kernel refuses")));
  EXPECT_GT(run.Book("cpu-clock", "attributed"), 0);
}

TEST(NoBpf, FaultsAddUpAtAFrequencyAndAtAPeriod) {
  for (const char* rate : {"-F 499", "-c 100"}) {
    const Recording run =
        WithoutBpf(absl::StrCat(rate, " -e page-faults -- workload alternate 200000"));
    EXPECT_NEAR(run.Book("page-faults", "total") / run.Truth(), 1, 0.01) << rate;
    EXPECT_NEAR(run.WholeWith("page-faults", ";main;alternate;fault;") / run.Truth(), 1, 0.05)
        << rate;
  }
}

// The kernel's frequency mode would give one of these phases the faults of the others, or none.
TEST(NoBpf, EachPhaseOfAShortBurstHasItsOwnFaults) {
  for (const char* command : {"workload phases 50000", "sh -c 'workload phases 50000; true'"}) {
    const Recording run = WithoutBpf(absl::StrCat("-e page-faults -- taskset -c 0 ", command));
    for (const auto& [phase, faults] :
         {std::pair{";first_phase;", 50e3}, {";second_phase;", 50e3}, {";third_phase;", 100e3}})
      EXPECT_NEAR(run.WholeWith("page-faults", phase), faults, 10e3) << command << phase;
    EXPECT_LT(run.Book("page-faults", "samples"), 3000) << command;
  }
}

TEST(NoBpf, ARareEventHasEverySampleAgainAfterABurst) {
  const Recording run = WithoutBpf(
      "-e page-faults -- taskset -c 0 sh -c 'workload phases 5000; sleep 4; exec /bin/true'");
  // Only a period of 1 gives a stack a single fault.
  const double single = run.Sum("page-faults", [](const json& stack, const std::string&) {
    return stack["comm"] == "true" && stack["values"]["page-faults"] == 1;
  });
  EXPECT_GE(single, 10);
}

TEST(NoBpf, ASoftwareLeaderReadsItsGroupAtEveryPeriod) {
  const Recording run(R"(workload alternate 99999999 & once_busy $!
      pmuagent --no-bpf --format json -F 499 -e '{page-faults,minor-faults}:S' -t $! -d 1)");
  EXPECT_NEAR(run.Book("minor-faults", "total") / run.Book("page-faults", "total"), 1, 0.01);
  EXPECT_NEAR(run.Book("minor-faults", "attributed") / run.Book("minor-faults", "total"), 1, 0.05);
}

TEST(NoBpf, ASoftwareEventSamplesBehindAClock) {
  const Recording run =
      WithoutBpf("-e '{cpu-clock,page-faults}' -F 499 -- workload alternate 200000");
  EXPECT_NEAR(run.Book("page-faults", "total") / run.Truth(), 1, 0.01);
  EXPECT_NEAR(run.WholeWith("page-faults", ";alternate;fault;") / run.Truth(), 1, 0.05);
}

TEST(NoBpf, KernelFramesHaveNamesAndAClockKeepsToItsLevel) {
  const Recording run =
      WithoutBpf("-e cpu-clock:u,cpu-clock:k -F 499 -- workload user_and_kernel 400");
  EXPECT_GT(run.ShareWith("cpu-clock:k", "vfs_read_[k];"), 0.5);
  EXPECT_EQ(run.WholeWith("cpu-clock:u", "_[k];"), 0);
  EXPECT_NEAR(run.Book("cpu-clock:u", "filtered") / run.Book("cpu-clock:k", "attributed"), 1, 0.2);
}

TEST(NoBpf, ALeaderReadsItsGroup) {
  const Recording run(R"(workload alternate 99999999 & once_busy $!
      pmuagent --no-bpf --format json -F 499 -e '{cpu-clock,page-faults}:S' -t $! -d 1)");
  EXPECT_LE(run.Book("page-faults", "samples"), run.Book("cpu-clock", "samples"));
  EXPECT_NEAR(run.Book("page-faults", "attributed") / run.Book("page-faults", "total"), 1, 0.05);
}

TEST(NoBpf, TargetsKeepOthersOut) {
  for (const char* target : {"-p $first", "--comm 'work*'"}) {
    const Recording run(absl::StrCat(R"(workload plain 99000 & first=$!
        md5sum /dev/zero & once_busy $!; once_busy $first
        pmuagent --no-bpf --format json -e cpu-clock -F 199 -d 1 )",
                                     target));
    EXPECT_GE(run.ShareWith("cpu-clock", "workload;_start;"), 0.97) << target;
  }
  const Recording parent =
      WithoutBpf("-i -e cpu-clock -F 499 -- sh -c 'workload plain 300; exec workload deep 300'");
  EXPECT_EQ(parent.WholeWith("cpu-clock", ";plain;"), 0);
  EXPECT_NEAR(parent.Book("cpu-clock", "filtered") / 300e6, 1, 0.3);
}

TEST(NoBpf, ACgroupAndTheHost) {
  const Result mounted =
      Shell("grep -q cgroup2 /proc/mounts && ! grep perf_event /proc/self/cgroup");
  if (mounted.status != 0) GTEST_SKIP() << "needs perf_event in cgroup v2";
  const std::string start = R"sh(
      group=$(awk '$3 == "cgroup2" { print $2; exit }' /proc/mounts)/pmuagent-$(basename "${PWD%/*}")
      mkdir "$group"; sh -c "echo 0 >$group/cgroup.procs; exec workload plain 99000" & inside=$!
      trap 'kill $inside; wait $inside; rmdir "$group"' EXIT
      md5sum /dev/zero & once_busy $!; once_busy $inside
      pmuagent --no-bpf --format json -e cpu-clock -F 199 -d 1 )sh";
  EXPECT_GE(Recording(start + "--cgroup $group").ShareWith("cpu-clock", "workload;_start;"), 0.97);
  const Recording host(start + "--sort cgroup,comm");
  EXPECT_GT(host.ShareWith("cpu-clock", "workload;_start;"), 0.2);
  EXPECT_GT(host.ShareWith("cpu-clock", "md5sum;"), 0.2);
  EXPECT_THAT(host["rows"].dump(), ContainsRegex(R"(/pmuagent-[^"]*","comm":"workload)"));
}

TEST(NoBpf, WhatAFullRingLosesIsInTheBooks) {
  // The kernel tells of the loss only if a later sample comes on the same CPU.
  for (const char* later : {"; sleep 0.2; workload alternate 200 >/dev/null", ""}) {
    const Recording run = WithoutBpf(
        absl::StrCat("--ring-kib 4 -e page-faults -c 10 -- taskset -c 0 sh -c 'kill -STOP $PPID; "
                     "workload alternate 20000; kill -CONT $PPID",
                     later, "'"));
    EXPECT_THAT(run.result.err, HasSubstr("--ring-kib")) << later;
    EXPECT_NEAR(run.Book("page-faults", "lost") / run.Truth(), 1, 0.05) << later;
  }
}

TEST(NoBpf, TheWindowsOfADaemonAddUp) {
  const Recording run(R"(pmuagent daemon --no-bpf -e page-faults -F 199 --interval 500ms \
      --max-overhead 100 --spool spool -- workload alternate 500000 >&2
      pmuagent report spool --format json)");
  EXPECT_NEAR(run.Book("page-faults", "total") / run.Truth(), 1, 0.01);
  EXPECT_NEAR(run.WholeWith("page-faults", ";alternate;fault;") / run.Truth(), 1, 0.05);
}

TEST(NoBpf, ADaemonThatSlowsDownKeepsItsWeights) {
  const Recording run(R"(pmuagent daemon --no-bpf -e cpu-clock -F 999 --max-overhead 0.01 \
      --spool spool -- taskset -c 0 workload plain 4000
      pmuagent report spool --format json)");
  EXPECT_THAT(run.result.err, HasSubstr("lowering the sampling frequency"));
  EXPECT_LT(run.Book("cpu-clock", "samples"), 3500);
  // At the slowest there is a sample a second, so that much may be left after the last.
  EXPECT_GT(run.Book("cpu-clock", "attributed"), 2.8e9);
}

TEST(NoBpf, WhatNeedsBpfIsRefusedByName) {
  for (const char* option : {"--off-cpu", "--exact", "--allocations", "--frame-pointers"}) {
    const Result result = Shell(absl::StrCat("pmuagent --no-bpf ", option, " -- touch ran; ls"));
    EXPECT_EQ(result.out, "");
    EXPECT_THAT(result.err, HasSubstr(absl::StrCat(option, " needs BPF")));
  }
}

TEST(NoBpf, IsChosenOnAKernelWithoutBtfUnlessStrict) {
  const std::string start = "# no BPF\nmount -t tmpfs none /sys/kernel/btf; pmuagent -e cpu-clock ";
  const Recording run(start + "--format json -F 499 -- workload plain 400");
  EXPECT_THAT(run.result.err, ContainsRegex("^[^\n]*has no BTF[^\n]*--no-bpf[^\n]*\n$"));
  EXPECT_GE(run.ShareWith("cpu-clock", ";main;plain;spin;"), 0.9);
  EXPECT_EQ(Shell(start + "--strict -- true").status, 1);
}

#ifdef __x86_64__
TEST(NoBpf, JavaAndNodeHaveTheirFrames) {
  for (const auto& [start, chain] : std::span(kChainPrograms).first(2)) {
    const Recording run =
        WithoutBpf(absl::StrCat("-e cpu-clock -F 499 -- ", ForCpuSeconds(2), start, " spin 99000"));
    const std::string leaf = chain.substr(chain.rfind(';', chain.size() - 2));
    const double all = run.Sum("cpu-clock", [&](const json&, const std::string& folded) {
      return absl::StrContains(folded, leaf);
    });
    EXPECT_GT(all, 1e9) << start;
    EXPECT_GE(run.WholeWith("cpu-clock", chain) / all, 0.95) << start;
  }
}
#endif

// The agent is copied, because the checkout may be in a folder that only root can enter.
class Nobody : public testing::Test {
 protected:
  static constexpr char kStart[] = R"sh(# no BPF
      chmod 755 ..; chmod 777 .; cp "$(command -v pmuagent)" "$(command -v workload)" .
      nobody() { setpriv --reuid 65534 --regid 65534 --clear-groups "$@"; }
      )sh";

  void SetUp() override {
    if (ReadValue("/proc/sys/kernel/perf_event_paranoid") != "2")
      GTEST_SKIP() << "needs kernel.perf_event_paranoid at 2; the guests test that on any host";
  }
};

// The time that BPF gives to a Python function itself is that of the interpreter's loop.
std::map<std::string, double> SharesBySymbol(const Recording& run) {
  std::map<std::string, double> shares;
  for (const json& row : run["rows"]) {
    const std::string symbol = row["keys"]["symbol"];
    shares[symbol.ends_with(')') ? "_PyEval_EvalFrameDefault" : symbol] +=
        row["values"].value("cpu-clock:u", 0.0) / run.Book("cpu-clock:u", "attributed");
  }
  return shares;
}

// Both agents watch the same run, so that they differ only by their sampling.
TEST_F(Nobody, XzAndPythonHaveWholeStacksAndTheSharesThatBpfGives) {
  for (const auto& [comm, command] :
       {std::pair{"xz", "prlimit --cpu=6 xz -c /usr/bin/python3 /usr/bin/python3 /usr/bin/python3"},
        {"python3",
         "python3 -c \"import json, time\nwhile time.process_time() < 3:\n"
         " json.loads(json.dumps([str(x) for x in range(999)]))\""}}) {
    const Result both = Shell(absl::StrCat(
        kStart, "pmuagent -e cpu-clock:u --frequency 2003 --sort symbol --comm ", comm,
        " -o bpf.json -- setpriv --reuid 65534 --regid 65534 --clear-groups ./pmuagent "
        "-e cpu-clock --sort symbol -o rings.json -- ",
        command, " >/dev/null\necho \"[$(cat bpf.json), $(cat rings.json)]\""));
    const json profiles = json::parse(both.out);
    const Recording bpf = Recording::Of(profiles[0]);
    const Recording rings = Recording::Of(profiles[1]);
    EXPECT_GT(bpf["agent"]["samples_finished_in_kernel"], 1000);
    EXPECT_EQ(rings["warnings"].size(), 1) << rings["warnings"];
    EXPECT_GE(ShareOfWhole(rings, "cpu-clock:u"), 0.97) << comm;
    std::map<std::string, double> differences = SharesBySymbol(bpf);
    for (const auto& [symbol, share] : SharesBySymbol(rings)) differences[symbol] -= share;
    double largest = 0;
    for (const auto& [symbol, difference] : differences) {
      EXPECT_NEAR(difference, 0, 0.03) << symbol;
      largest = std::max(largest, std::abs(difference));
    }
    std::cout << comm << ": whole " << ShareOfWhole(rings, "cpu-clock:u") << ", largest difference "
              << largest << "\n";
  }
}

TEST_F(Nobody, ProcessesShorterThanAPeriodAreUnsampledAndNotTakenForTheKernel) {
  const Recording run(absl::StrCat(
      kStart, "nobody ./pmuagent --format json -e cpu-clock -F 19 -- ./workload children 300"));
  EXPECT_GT(run.Book("cpu-clock:u", "unsampled") / run.Book("cpu-clock:u", "total"), 0.7);
  EXPECT_THAT(run.result.err, HasSubstr("shorter than a period"));
}

TEST_F(Nobody, StatCountsWhatItMayAndNamesWhatItMayNot) {
  const Result result = Shell(absl::StrCat(
      kStart, "nobody ./pmuagent stat --format json -e faults,cs -- ./workload alternate 50000"));
  const json events = json::parse(result.out)["events"];
  EXPECT_EQ(events[0]["name"], "faults:u");
  EXPECT_NEAR(events[0]["attributed"].get<double>(), 50000, 1000);
  EXPECT_EQ(events[1]["status"], "unsupported");
}

TEST_F(Nobody, IsNotPromisedAnInterpretersFrames) {
  const Result result = Shell(absl::StrCat(kStart, R"(nobody /usr/bin/python3 -c '
import os; os.system(f"./pmuagent doctor -p {os.getpid()}")')"));
  EXPECT_THAT(result.out, testing::ContainsRegex("warn +runtime +CPython.*only its C functions"));
}

TEST_F(Nobody, IsToldWhatItCanDoAndHowToDoMore) {
  const json doctor =
      json::parse(Shell(absl::StrCat(kStart, "nobody ./pmuagent doctor --format json")).out);
  EXPECT_EQ(doctor["mode"], "no-bpf");
  EXPECT_EQ(doctor["can_record"], true);
  for (const auto& [arguments, hint] : {std::pair{"-d 1", "-- COMMAND or --pid"},
                                        {"-t 1 -d 1", "another user's"},
                                        {"--off-cpu -- true", "sudo"}}) {
    const Result result = Shell(absl::StrCat(kStart, "nobody ./pmuagent ", arguments));
    EXPECT_EQ(result.status, 1) << arguments;
    EXPECT_THAT(result.err, HasSubstr(hint));
  }
}

TEST(Features, AKernelIsJudgedByThemAndNotByItsVersion) {
  const Recording run(R"(cc -shared -fPIC -o old.so "$SOURCES/old_release.c"
      LD_PRELOAD=./old.so pmuagent --format json -e cpu-clock -F 499 -- workload plain 400)");
  EXPECT_THAT(run["hosts"].dump(), HasSubstr("5.14.0-570.el9"));
  EXPECT_THAT(run.result.err, Not(HasSubstr("warning")));
  EXPECT_GT(run["agent"]["samples_finished_in_kernel"], 100);
  EXPECT_GE(run.ShareWith("cpu-clock", ";main;plain;spin;"), 0.9);
}

}  // namespace
}  // namespace pmuagent::live
