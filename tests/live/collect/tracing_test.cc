#include <filesystem>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

using testing::ContainsRegex;

TEST(Hits, EachIsInTheBooksAndOnItsCallersStack) {
  const Recording run = Record(
      "-e syscalls:sys_enter_getppid,syscalls:sys_exit_getppid/period=100/ -- traced ask_parent "
      "50000");
  EXPECT_EQ(run.Book("syscalls:sys_enter_getppid", "attributed"), 50000);
  EXPECT_GE(run.WholeWith("syscalls:sys_enter_getppid", ";main;ask_parent;getppid;"), 47500);
  EXPECT_NEAR(run.Book("syscalls:sys_exit_getppid", "samples"), 500, 35);
  EXPECT_NEAR(run.WholeWith("syscalls:sys_exit_getppid", ";ask_parent;"), 50000, 2500);
}

TEST(Tracepoints, PerfStillSeesEveryHitAndNoMountIsLeft) {
  // The second is on a classic tracepoint, since a system call's raw hook serves one event.
  const Recording run(R"(cat /proc/mounts >before
    pmuagent --format json -e syscalls:sys_enter_getppid,syscalls:sys_enter_getppid -- unshare --mount sh -c '
      mount -t tracefs none /sys/kernel/tracing
      perf stat -x " " -e syscalls:sys_enter_getppid traced ask_parent 50000'
    cmp before /proc/mounts)");
  EXPECT_THAT(run.result.err, ContainsRegex("(^|\n)50000 +syscalls:sys_enter_getppid"));
  for (const char* name : {"syscalls:sys_enter_getppid", "syscalls:sys_enter_getppid#2"}) {
    EXPECT_GE(run.WholeWith(name, ";main;ask_parent;getppid;"), 47500) << name;
    EXPECT_NEAR(run.Book(name, "attributed"), 50000, 5) << name;
  }
}

TEST(Hits, ATracepointInAGroupHasTheKernelsStackAndNoneOfOurs) {
  const Recording run = Record("-e '{cpu-clock,sched:sched_switch}' -- traced naps 30");
  SCOPED_TRACE(run["cuts"].dump() + run.Event("sched:sched_switch").dump());
  EXPECT_NEAR(run.WholeWith("sched:sched_switch", ";naps;long_nap;"), 33, 3);
  EXPECT_GE(run.WholeWith("sched:sched_switch", ";do_nanosleep_[k];"), 60);
  EXPECT_EQ(run.WholeWith("sched:sched_switch", ";bpf_"), 0);
}

// The kernel throttles the clock of an idle CPU, and from Linux 6.16 on its whole group.
TEST(Hits, ATaskThatWakesOnALongIdleCpuIsCounted) {
  const Recording run = Record("-e '{cpu-clock,page-faults/period=1/}' -- traced rare_bursts 8");
  EXPECT_NEAR(run.WholeWith("page-faults/period=1/", ";rare_bursts;"), 800, 10);
}

TEST(Hits, OfAUprobe) {
  const Recording run =
      Record("-e 'UPROBE: traced : descend,uprobe:libc:getppid' -- traced recursion 100");
  EXPECT_EQ(run.Book("uprobe:traced:descend", "total"), 100);
  EXPECT_EQ(run.WholeWith("uprobe:traced:descend", ";main;recursion;descend;"), 100);
  EXPECT_EQ(run.Book("uprobe:libc:getppid", "attributed"), 0);
}

TEST(Hits, OfAKprobe) {
  if (!std::filesystem::exists("/sys/bus/event_source/devices/kprobe"))
    GTEST_SKIP() << "this kernel has no kprobes; the guests' have";
  const Recording run = Record("-e kprobe:hrtimer_nanosleep -- traced naps 10");
  EXPECT_EQ(run.WholeWith("kprobe:hrtimer_nanosleep", ";naps;long_nap;"), 10);
  EXPECT_EQ(run.WholeWith("kprobe:hrtimer_nanosleep", ";hrtimer_nanosleep_[k];"), 20);
}

// The program of the clock's samples calls that function.
TEST(DroppedHits, AreToldOf) {
  if (!std::filesystem::exists("/sys/bus/event_source/devices/kprobe") || LinuxVersion() < 607)
    GTEST_SKIP() << "it takes kprobes and Linux 6.7; a guest has those";
  const Recording run = Record("-e cpu-clock,kprobe:copy_from_user_nofault -- workload plain 100");
  EXPECT_THAT(run.result.err, ContainsRegex("up to [0-9]+ hits of kprobes"));
}

TEST(Tracepoints, AUsdtProbeBehindASemaphore) {
  const Recording run(R"(cat >app.c <<'END'
#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>
volatile unsigned short shop_sale_semaphore __attribute__((section(".probes")));
int main(void) { for (int i = 0; i < 77; i++) if (shop_sale_semaphore) DTRACE_PROBE1(shop, sale, i); }
END
    gcc -O2 app.c -o app; pmuagent --format json -e usdt:./app:shop:sale -- ./app)");
  EXPECT_EQ(run.WholeWith("usdt:./app:shop:sale", ";main;"), 77);
}

TEST(Waits, TwoFunctionsGetWhatTheySlept) {
  // The second time there are too many waits for each to have a stack.
  for (const std::string arguments : {"-- traced naps 3", "-F 10 -- traced naps 1000"}) {
    const Recording run = Record("-e faults --off-cpu " + arguments);
    const auto [longer, shorter] = NumbersAfter("slept", run.result).at(0);
    const auto waited = [&](const char* function) {
      return run.WholeWith("off-cpu", function) + run.WholeWith("run-queue", function);
    };
    if (arguments.starts_with("--")) {
      EXPECT_NEAR(run.WholeWith("off-cpu", ";long_nap;") / 0.9e9, 1, 0.1);
      EXPECT_NEAR(run.WholeWith("off-cpu", ";short_nap;") / 0.3e9, 1, 0.1);
    } else if (!InGuest()) {
      EXPECT_LT(run.Book("off-cpu", "samples"), 1200);
      EXPECT_NEAR(waited(";long_nap;") / longer, 1, 0.2);
      EXPECT_NEAR(waited(";short_nap;") / shorter, 1, 0.4);
    }
  }
}

TEST(OwnCost, IsShownAsTheProfilers) {
  const Recording run =
      Record("-e cpu-clock,syscalls:sys_enter_getppid -F 1999 -- traced ask_parent 300000");
  const auto in_bpf = [&](const char* comm) {
    return run.Sum("cpu-clock", [&](const json& stack, const std::string& folded) {
      return stack["comm"] == comm && folded.find(";bpf_prog_") != std::string::npos;
    });
  };
  EXPECT_EQ(in_bpf("traced"), 0);
  EXPECT_GT(in_bpf("[pmuagent]") / run.Book("cpu-clock", "attributed"), 0.1);
  EXPECT_EQ(run.WholeWith("syscalls:sys_enter_getppid", ";ask_parent;"), 300000);
}

TEST(Waits, ForACpuAreNotSleep) {
  const Recording run = Record(
      "-e faults --off-cpu -- taskset -c 0 sh -c 'traced compete 500 & traced compete 500; wait'");
  EXPECT_GT(run.WholeWith("run-queue", ";compete;"), 0.6e9);
  EXPECT_LT(run.WholeWith("off-cpu", ";compete;"), 0.1e9);
}

TEST(Waits, OneThatSpansTheWholeRunCounts) {
  const Recording run(
      R"(traced for_ever 0 & until grep -q '^State:.S' /proc/$!/status && grep -q traced /proc/$!/comm; do sleep 0.1; done
    sleep 0.3; pmuagent --format json -e faults --off-cpu -d 1 -p $!)");
  EXPECT_NEAR(
      run.WholeWith("off-cpu", ";main;for_ever;pause;") / 1e9 / run["duration_s"].get<double>(), 1,
      0.1);
}

json Trace(const std::string& arguments, const std::string& before = "") {
  const Result result = Shell(before + "\npmuagent trace --format json " + arguments);
  EXPECT_EQ(result.status, 0) << result.err;
  return json::parse(result.out)["functions"][0];
}

TEST(Calls, FallInTheRightBucketsWithTheirOwnCounts) {
  const json function = Trace("traced:request -e '{cpu-clock,faults}' -- traced requests 1000",
                              "nice workload alternate 1000000000 &");
  EXPECT_EQ(function["calls"], 1000);
  int slow = 0;
  int all = 0;
  double slow_faults = 0;
  for (const json& bucket : function["histograms"]["latency"]) {
    EXPECT_EQ(bucket["high"], 2 * bucket["low"].get<uint64_t>());
    all += bucket["count"].get<int>();
    if (bucket["high"] <= 20e6) continue;
    slow += bucket["count"].get<int>();
    slow_faults += bucket["count"].get<double>() * bucket["means"]["faults"].get<double>();
  }
  EXPECT_EQ(all, 1000);
  EXPECT_THAT(slow,
              testing::AllOf(testing::Ge(100), testing::Le(103)));  // A fast call may be preempted.
  EXPECT_NEAR(slow_faults, 4000, 10);
  EXPECT_EQ(function["histograms"]["faults"][0],
            json::parse(R"({"low":0,"high":1,"count":900,"mean":0})"));
  EXPECT_EQ(function["histograms"]["faults"][1]["count"], 100);
  EXPECT_LT(function["summary"]["cpu-clock"]["mean"],
            function["summary"]["latency"]["mean"].get<double>() / 2);
}

TEST(Calls, RecursionJumpsAndDeathsAreAccountedFor) {
  const json deep = Trace("traced:descend -e faults -- traced recursion 100");
  EXPECT_EQ(deep["calls"], 64);
  EXPECT_EQ(deep["too_deep"], 36);
  const json escapes = Trace("traced:leave -e faults -- traced escapes 100");
  EXPECT_EQ(escapes["calls"], 100);
  EXPECT_EQ(escapes["unfinished"], 200);
}

TEST(Calls, StacksInsideThemStayWhole) {
  const Recording run(
      R"(pmuagent trace traced:outer traced:inner -e cpu-clock -F 499 -o p.pb.gz -- traced nested 300 >calls
    pmuagent report p.pb.gz --format json)");
  EXPECT_GT(run.WholeWith("cpu-clock", ";main;nested;outer;inner;busy;"), 0.3e9);
  // The time of the probes' BPF programs is the profiler's, and has no user stack.
  const double of_target =
      run.Sum("cpu-clock", [](const auto& stack, auto&) { return stack["comm"] != "[pmuagent]"; });
  EXPECT_GT(run.WholeWith("cpu-clock", "traced;") / of_target, 0.95);
}

TEST(TraceCommand, CountsALoopAtTheEntryOnceAndFollowsChildrenThatThrow) {
  const Result result = Shell(R"(cat >app.cc <<'END'
#include <cstdlib>
extern "C" __attribute__((noipa)) void spin(volatile int* left) { while (--*left); }
extern "C" __attribute__((noipa)) void check(bool fails) { if (fails) throw 1; }
int main(int argc, char**) {
  for (int i = 0, left; i < 10; i++) spin(&(left = 50));
  try { check(argc > 1); } catch (int) { return 0; }
  return std::system("./app throws") != 0;
}
END
    g++ -O2 app.cc -o app; pmuagent trace ./app:spin ./app:check -e faults -- ./app)");
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.out, ContainsRegex("spin: 20 calls\n.*check: 1 calls; 1 more were not seen"));
}

TEST(TraceCommand, FindsAFunctionByAnyNameThatAProfileShows) {
  const Result result = Shell(R"(cat >app.cc <<'END'
#include <string>
#define KEEP __attribute__((noipa))
namespace ns { struct T { KEEP ~T() {} KEEP void operator()() {} }; }
template <class> KEEP void each() {}
KEEP std::string text() { return {}; }
KEEP void whole() asm("work");
KEEP void copy() asm("work.constprop.0");
void whole() {}
void copy() {}
int main() { ns::T()(); each<ns::T>(); text(); whole(); copy(); }
END
    g++ -O2 app.cc -o app
    for name in 'ns::T::~T' 'ns::T::operator()' 'each<ns::T>' text 'text[abi:cxx11]' work; do
      pmuagent trace "./app:$name" -e faults -o p.pb.gz -- ./app | grep -o '[0-9]* calls$'; done)");
  EXPECT_EQ(result.out, "1 calls\n1 calls\n1 calls\n1 calls\n1 calls\n2 calls\n") << result.err;
}

TEST(TraceCommand, TwoThreadsOfOneProcessEnterEachCallOnce) {
  const Result result = Shell(R"sh(cat >app.cc <<'END'
#include <unistd.h>
#include <cstdlib>
#include <thread>
extern "C" __attribute__((noipa)) void work() {}
const char unprobed = *(volatile char*)work;
void call() { if (*(volatile char*)work == unprobed) write(2, "no breakpoint\n", 14); work(); }
void run() { while (access("go", F_OK)) usleep(1000); for (int i = 0; i < 50; i++) call(); }
int main() { std::jthread other(run); run(); other.join(); return system("mkdir over"); }
END
    g++ -std=c++20 -O2 app.cc -o app; ./app & until [ "$(ls /proc/$!/task | wc -l)" = 2 ]; do sleep 0.01; done
    pmuagent trace ./app:work -e faults --tid "$(ls /proc/$!/task)" -- sh -c 'touch go; until [ -d over ]; do sleep 0.01; done')sh");
  EXPECT_THAT(result.out, HasSubstr("work: 100 calls\n")) << result.err;
}

TEST(TraceCommand, SparesOtherProcessesWhoseCallbacksThrow) {
  const Result result = Shell(R"sh(cat >app.cc <<'END'
#include <cstdlib>
int main() {
  int pair[2] = {};
  try { qsort(pair, 2, 4, [](const void*, const void*) -> int { throw 1; }); } catch (int) { return 0; }
  return 1;
}
END
    g++ app.cc -o app; cp "$(g++ -print-file-name=libc.so.6)" .; export LD_LIBRARY_PATH=$PWD
    sleep 100 & pmuagent trace ./libc.so.6:qsort_r -e faults -p $! -- ./app)sh");
  EXPECT_EQ(result.status, 0) << result.err;
}

TEST(ExactLimit, ProcessesBeyondTheLimitAreOneRowAndNothingIsLost) {
  const Recording run = Record(
      "--exact --stack-mib 1 -F 19 -e faults -- sh -c 'for i in $(seq 600); do /bin/true; done'");
  const json& processes = run["exact"]["processes"];
  EXPECT_EQ(processes.size(), 512 + 1);
  double sum = 0;
  for (const json& process : processes) sum += process["values"]["faults"].get<double>();
  const auto other = std::find_if(processes.begin(), processes.end(),
                                  [](const json& process) { return process["comm"] == "[other]"; });
  ASSERT_NE(other, processes.end());
  EXPECT_NEAR((*other)["values"]["faults"].get<double>() / sum, 90.0 / 602, 0.05);
  EXPECT_THAT(run.result.err, HasSubstr("[other]"));
}

TEST(Tracepoints, APeriodDoesNotKeepStepWithALoop) {
  const Recording run =
      Record("-e syscalls:sys_enter_clock_nanosleep/period=2/ -- taskset -c 0 traced naps 1000");
  EXPECT_NEAR(run.ShareWith("syscalls:sys_enter_clock_nanosleep", ";long_nap;"), 0.5, 0.1);
}

TEST(TraceCommand, PrintsBarsAndRefusesWhatItCannotTime) {
  const Result result = Shell(R"(pmuagent trace traced:request -e faults -- traced requests 100
    go build -o go-app $SOURCES/self_profiling/main.go
    for function in ./go-app:main.allocate traced:_start libc:strlen traced:reques absent:f malloc; do
      pmuagent trace $function -- true; printf $?; done)");
  EXPECT_THAT(
      result.out,
      ContainsRegex(
          "traced:request: 100 calls\n\nlatency: mean .* p99 .* mean faults\n.*#+ +0\n.*222222$"));
  EXPECT_THAT(result.err, ContainsRegex("is a Go program.*never returns.*several versions.*did you "
                                        "mean request.*no 64-bit program.*not BINARY:FUNCTION"));
}

void ExpectTheFaultsOfEachChild(const Recording& run) {
  std::map<double, double> faults;
  double sum = 0;
  for (const json& process : run["exact"]["processes"])
    sum += faults[process["pid"]] = process["values"]["faults"];
  const auto children = NumbersAfter("child", run.result);
  EXPECT_EQ(children.size(), 20);
  for (const auto& [pid, truth] : children) EXPECT_NEAR(faults[pid] / truth, 1, 0.002) << pid;
  ASSERT_EQ(run["exact"]["cgroups"].size(), 1);
  EXPECT_EQ(run["exact"]["cgroups"][0]["values"]["faults"], sum);
}

TEST(Exact, AgreesWithGetrusageAt19Hz) {
  ExpectTheFaultsOfEachChild(Recording(
      R"(pmuagent --exact -F 19 -e '{cpu-clock,faults}' -o p.pb.gz -- traced faulting_children 50000
    pmuagent report --format json p.pb.gz)"));
}

// Enabling the second group makes the kernel schedule the first anew, as any other user of perf
// events can. The period of the faults is then raised from 1 in the middle of their burst.
TEST(Exact, LosesNoFaultAsThePeriodIsRaised) {
  for (int round = 0; round < 4; ++round) {
    const Recording run = Record("--exact -F 19 -e faults,cs -- traced faulting_children 250000");
    EXPECT_EQ(run.Book("faults", "throttles"), 0);
    EXPECT_EQ(run.Event("faults")["coverage"], 1);
    ExpectTheFaultsOfEachChild(run);
  }
}

TEST(Exact, LeaderSamplingKeepsATasksCountsOffTheNextOnesStack) {
  // The faults after the thread's last sample stay unsampled. The rate keeps them well below 5%.
  const Recording run =
      Record("-F 1999 -e '{cpu-clock,faults}:S' -- taskset -c 0 traced ping_pong 4000");
  const double on_innocent = run.WholeWith("faults", ";innocent;");
  EXPECT_GT(run.WholeWith("cpu-clock", ";innocent;"), 0.05e9);
  EXPECT_LT(on_innocent, 200);
  EXPECT_NEAR(run.Book("faults", "attributed") / 64000, 1, 0.05);
}

}  // namespace
}  // namespace pmuagent::live
