#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

using testing::ContainsRegex;
using testing::Not;

TEST(Timeline, AStallIsFoundAndOpenedAlone) {
  const Recording run(R"sh(
    pmuagent --timeline -e cpu-clock -F 1999 -o p.pb.gz -- suspect stalls 600
    range=$(pmuagent report p.pb.gz | tee /dev/stderr | grep ' in hiccup' | grep -o -- '--from.*--to [0-9.]*')
    pmuagent report -i p.pb.gz $range --format json)sh");
  EXPECT_NEAR(run.WholeWith("cpu-clock", ";hiccup;"), 250e6, 70e6) << run.result.err;
  EXPECT_LT(run.WholeWith("cpu-clock", ";steady;"), 200e6);
}

TEST(Timeline, AWaitLiesInEveryStepThatItLasts) {
  const Recording run = Record("--timeline 20ms --off-cpu -e cpu-clock -- suspect stalls 100");
  std::map<double, double> asleep;
  double sum = 0;
  for (const json& step : run["timeline"]["steps"]) {
    EXPECT_EQ(step["tid"], step["pid"]);
    asleep[step["from_s"]] += step["values"].value("off-cpu", 0.0);
    sum += step["values"].value("cpu-clock", 0.0);
  }
  EXPECT_EQ(sum, run.Book("cpu-clock", "attributed"));
  EXPECT_NEAR(std::ranges::count_if(asleep, [](const auto& step) { return step.second == 20e6; }),
              14, 1);
}

TEST(Timeline, PerfsSamplesAreCutAtTheTimesThatPerfGives) {
  const Recording run(R"sh(
    perf record -q -N -e cpu-clock -c 1000000 -o perf.data suspect stalls 200
    perf script -i perf.data --ns -F time | tr -d : |
      awk 'NR == 1 { first = $1 } $1 - first >= 0.2 && $1 - first < 0.5 { n++ } END { print n }' >&2
    pmuagent report perf.data --from 200ms --to 0.5 --format json 2>/dev/null)sh");
  EXPECT_NEAR(run.Book("cpu-clock", "samples"), std::stod(run.result.err), 1);
}

TEST(CallTree, SharesACalleeOutAmongItsCallers) {
  const Result result = Shell(R"sh(
    pmuagent -e syscalls:sys_enter_getppid -o p.pb.gz -- suspect calls 100
    pmuagent report p.pb.gz --tree; pmuagent report p.pb.gz --callers ' shared '
    pmuagent report p.pb.gz --callers shard)sh");
  EXPECT_THAT(result.out, ContainsRegex("400 +0.00% +calls\n +75.00% +300 +0.00% +├ often\n"));
  EXPECT_THAT(result.out, ContainsRegex("400 +shared\n +75.00% +300 +├ often\n"));
  EXPECT_THAT(result.out, ContainsRegex("25.00% +100 +└ seldom\n"));
  EXPECT_THAT(result.out, ContainsRegex("400 +0.00% +shared\n +100.00% +400 +100.00% +getppid\n"));
  EXPECT_THAT(result.err, HasSubstr("did you mean shared"));
  EXPECT_EQ(result.status, 2);
}

TEST(Gate, ComparesOneRunOfSeveralAtItsWholeCount) {
  const Result result = Shell(R"sh(
    for calls in 100 150; do pmuagent -r 4 -e uprobe:probed:work -o $calls.pb.gz -- probed calls $calls; done
    pmuagent report --base 100.pb.gz 150.pb.gz --query run=2)sh");
  EXPECT_THAT(result.out, ContainsRegex("100 +150 [^\n]*\\[total\\]")) << result.err;
}

// Among fewer runs, one that the machine has stalled would rightly leave the gate unable to tell.
TEST(Gate, PassesTheSameProgramAndNamesARegression) {
  const Result result = Shell(R"sh(set +e
    for ms in 100 101 180; do pmuagent -r 10 -e cpu-clock -F 4999 -o $ms.pb.gz -- suspect works $ms; done
    pmuagent -e cpu-clock -o failed.pb.gz -- sh -c 'suspect works 1; false'
    gate() { pmuagent report --base 100.pb.gz "$@" --fail-above 5% >&2; echo $?; }
    gate 101.pb.gz; gate 180.pb.gz; gate failed.pb.gz; gate 180.pb.gz --query run=99)sh");
  EXPECT_EQ(result.out, "0\n3\n2\n2\n") << result.err;
  EXPECT_THAT(result.err,
              ContainsRegex("FAILED: cpu-clock[^\n]*\npmuagent: +regressing went from"));
}

void ExpectKnownAllocations(const Recording& run) {
  SCOPED_TRACE(run.result.err);
  const auto expect = [&](const char* function, double allocated, double live, double error) {
    const std::string part = absl::StrCat(";allocates;", function, ";");
    EXPECT_NEAR(run.WholeWith("allocated", part), allocated, error) << function;
    EXPECT_NEAR(run.WholeWith("live", part), live, error) << function;
  };
  expect("zeroes", 2e6, 2e6, 0);
  expect("aligns", 2e6, 2e6, 0);
  expect("grows", 2e6, 1.5e6, 0);
  expect("fails", 0, 0, 0);
  expect("leaks", 2e6, 2e6, 0);
  expect("churns", 2e6, 0, 0);
  EXPECT_THAT(run.result.err, Not(HasSubstr("left out")));
  // The program's start allocates a little too.
  EXPECT_NEAR(run.Book("allocated", "total"), 10.1e6, 0.1e6);
}

TEST(Allocations, OfGlibc) {
  const Recording run = Record("--allocations -e cpu-clock -- suspect allocates 2000");
  ExpectKnownAllocations(run);
  for (const json& stack : run["stacks"]) {
    if (stack["values"].contains("allocated")) {
      EXPECT_THAT(stack["frames"].back().get<std::string>(), Not(HasSubstr("malloc")));
    }
  }
}

TEST(Allocations, ASmallLeakShowsBesideLargeBlocksAndAnExecFreesAll) {
  // When `sleep` ends, the kernel removes each breakpoint that it sees no need for.
  const Recording run =
      Record("--allocations -e cpu-clock -- sh -c 'sleep 0.4 & exec suspect execs 0'");
  EXPECT_NEAR(run.WholeWith("live", ";drips;"), 500e3, 50e3) << run.result.err;
  EXPECT_EQ(run.WholeWith("allocated", ";execs;"), 50e6);
  EXPECT_EQ(run.WholeWith("live", ";execs;"), 0);
}

TEST(Allocations, AreSeenAfterAnExecByAnotherThread) {
  const Recording run = Record("--allocations -e cpu-clock -- suspect execs_in_thread 0");
  EXPECT_EQ(run.WholeWith("allocated", ";leaks_late;"), 3e6) << run.result.err;
  EXPECT_THAT(run.result.err, Not(HasSubstr("missing")));
  EXPECT_THAT(run.result.err, Not(HasSubstr("left out")));
}

TEST(Gate, AFewLargeBlocksAreNoNoise) {
  const Result result = Shell(R"sh(
    for n in 20 30; do pmuagent --allocations -e cpu-clock -o $n.pb.gz -- suspect allocates $n; done
    pmuagent report --base 20.pb.gz 30.pb.gz --value live --focus zeroes --fail-above 5)sh");
  EXPECT_EQ(result.status, 3) << result.err;
}

TEST(OtherAllocators, AreProbedWhenPreloaded) {
  for (const char* library : {"libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"}) {
    SCOPED_TRACE(library);
    ExpectKnownAllocations(Record(absl::StrCat(
        "--allocations -e cpu-clock -- env LD_PRELOAD=", library, " suspect allocates 2000")));
  }
}

TEST(OtherAllocators, OneThatIsNotFoundGetsAWarning) {
  const Recording run(
      R"sh(echo 'void* volatile kept; int main() { kept = __builtin_malloc(9); }' >app.c
    cc -static -s app.c -o app; pmuagent --allocations --format json -- ./app)sh");
  EXPECT_THAT(run.result.err, HasSubstr("no call of an allocator was seen"));
}

// The agent's own threads hit the probes too, while only some of them are attached.
TEST(OtherAllocators, OnlyTheTargetsCallsAreSaidToBeLeftOut) {
  const Result result = Shell(R"sh(cat >app.c <<'END'
#include <setjmp.h>
#include <stddef.h>
#include <sys/prctl.h>
static jmp_buf back;
static char heap[100];
__attribute__((noipa)) void* malloc(size_t bytes) { if (bytes == 7) longjmp(back, 1); return heap; }
void* volatile kept;
int main(void) {
  prctl(PR_SET_NAME, "other");
  for (volatile int call = 0; call < 5; call++) if (!setjmp(back)) kept = malloc(7);
  kept = malloc(9);
  prctl(PR_SET_NAME, "wanted");
  kept = malloc(9);
}
END
    cc -O1 -fno-builtin app.c -o app
    pmuagent --allocations -- ./app 2>&1 >/dev/null
    pmuagent --allocations --comm wanted -- ./app >/dev/null)sh");
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.out, HasSubstr(" 5 calls of the allocator are left out"));
  EXPECT_THAT(result.err, Not(HasSubstr("left out")));
}

TEST(OtherAllocators, NewCountsOnceAndStillThrows) {
  const Recording run(R"sh(cat >app.cc <<'END'
#include <new>
char* volatile kept;
volatile long huge = 1L << 60;
__attribute__((noipa)) void keeps() { kept = new char[300000]; kept = new char[1]; delete[] kept; }
int main() { keeps(); try { kept = new char[huge]; } catch (std::bad_alloc&) { return 0; } return 1; }
END
    g++ -O1 app.cc -o app -l:libjemalloc.so.2; pmuagent --allocations --format json -- ./app)sh");
  EXPECT_EQ(run.result.status, 0);
  EXPECT_EQ(run.WholeWith("allocated", ";main;keeps;"), 300001);
  EXPECT_EQ(run.WholeWith("live", ";main;keeps;"), 300000);
}

TEST(Allocations, OnlyTheTargetHasBreakpointsAndItsChildrenAreFound) {
  const Recording run(R"sh(cat >inside.sh <<'END'
code() { range=$(grep -m1 'r-xp.*libc' /proc/$1/maps | cut -d' ' -f1); grep -A12 "^$range" /proc/$1/smaps | awk '/^Anonymous/ { print $2 }'; }
echo "copied: target $(code $$), other $(code $1)" >&2
perl -e '$text = "x" x (5e6 + @ARGV); kill 9, $$'
END
    sleep 100 & pmuagent --allocations -e cpu-clock --format json -- sh inside.sh $! || true)sh");
  EXPECT_THAT(run.result.err, ContainsRegex("copied: target [1-9][0-9]*, other 0"));
  EXPECT_GE(run.Sum("live",
                    [](const json& stack, const std::string&) { return stack["comm"] == "perl"; }),
            5e6);
  EXPECT_THAT(run.result.err, Not(HasSubstr("missing")));
}

TEST(Wakers, NameTheLocksHolderAndTheTimer) {
  const Recording run(R"sh(pmuagent --off-cpu --wakers -e cpu-clock -o p.pb.gz -- suspect contends 5
    pmuagent report p.pb.gz >&2; pmuagent report p.pb.gz --format json)sh");
  const auto woken = [&](const char* waiter, const char* comm, const char* frame) {
    return run.Sum("off-cpu", [&](const json& stack, const std::string& folded) {
      return absl::StrContains(folded, waiter) && stack.contains("waker") &&
             stack["waker"]["comm"] == comm &&
             absl::StrContains(stack["waker"]["frames"].dump(), frame);
    });
  };
  const double waited = run.WholeWith("off-cpu", ";need_the_lock;");
  EXPECT_GT(waited, 300e6);
  EXPECT_EQ(woken(";need_the_lock;", "holder", "hold_the_lock"), waited) << run.result.err;
  // A timer may interrupt a process outside the test's pid namespace.
  EXPECT_GE(woken(";usleep;", "[interrupt]", "hrtimer_wakeup") + woken(";usleep;", "[other]", ""),
            480e6);
  EXPECT_THAT(run.result.err,
              ContainsRegex("need_the_lock[^\n]*\n  woken by holder: [^\n]*hold_the_lock"));
}

TEST(Filters, KeepOnlyTheHitsThatMatch) {
  const std::string events =
      " -e syscalls:sys_enter_write --filter 'fd == 1' --filter=' count > 10'"
      " -e syscalls:sys_exit_write --format json -o p.json -- sh -c "
      "'dd if=/dev/zero of=/dev/null bs=20 count=70 status=none;"
      " dd if=/dev/zero of=/dev/null bs=5 count=30 status=none'; cat p.json";
  for (const char* command : {"pmuagent", "pmuagent stat"}) {
    json counted = json::parse(Shell(command + events).out)["events"];
    EXPECT_EQ(counted[0]["attributed"], 70) << command;
    EXPECT_EQ(counted[1]["attributed"], 100) << command;
  }
  EXPECT_THAT(Shell("pmuagent -e syscalls:sys_enter_write --filter 'nope == 1' -- true").err,
              HasSubstr("events/syscalls/sys_enter_write/format"));
  EXPECT_THAT(Shell("pmuagent -e cpu-clock --filter 'fd == 1' -- true").err,
              HasSubstr("--filter is for the tracepoints"));
}

TEST(Filters, NoInheritLeavesOutChildren) {
  for (const char* command : {"pmuagent", "pmuagent stat"}) {
    const Result result = Shell(absl::StrCat(command,
                                             " -i --format json -e syscalls:sys_enter_getppid -- "
                                             "sh -c 'suspect calls 100; exec suspect calls 10'"));
    EXPECT_EQ(json::parse(result.out)["events"][0]["attributed"], 40 + 1)
        << command;  // And the shell's.
  }
}

TEST(Page, ARecordingReadsSourcesOnlyOfItsCommandAndBelowItsFolder) {
  const Result result = Shell(R"sh(chmod a+rx . ..; mkdir inside; cd inside
    echo 'for i in range(5000000): pass  # own text' >own.py
    echo 'for i in range(5000000): pass  # other text' >../other.py
    ln -s ../other.py link.py
    pmuagent --source -o own.html -o run.pb.gz -- sh -c 'python3 own.py; python3 link.py'
    pmuagent --source -a -o host.html -- python3 own.py; pmuagent -o plain.html -- python3 own.py
    pmuagent report run.pb.gz --source -o report.html; pmuagent report run.pb.gz -o bare.html
    grep -o '[a-z]* text"' bare.html host.html own.html plain.html report.html | sort)sh");
  EXPECT_EQ(result.out, "own.html:own text\"\nreport.html:other text\"\nreport.html:own text\"\n");
}

TEST(Top, SortsFiltersAndShowsCallersOnARealTerminal) {
  const Result result = Shell(R"sh(suspect stalls 1000000 & busy=$!
    tmux() { command tmux -u -S socket "$@"; }
    see() { for i in $(seq 300); do tmux capture-pane -p >screen; grep -q "$1" screen && break; sleep 0.1; done; cat screen; }
    tmux new -d -x 80 -y 12 "pmuagent top -p $busy -I 200ms -F 499 -e '{cpu-clock,faults}'; echo ended with \$?; sleep 100"
    see ' steady$'; tmux send Right; see '▼count'
    tmux send / S t a l Enter; see 'Filter: Stal (Esc'
    tmux send Enter; see 'called by'; tmux send q; see 'ended with'
    pmuagent top </dev/null)sh");
  EXPECT_THAT(result.out, ContainsRegex("▼self[^\n]* symbol\n[^\n]*% [^\n]* steady\n"));
  EXPECT_THAT(result.out, ContainsRegex("▼count[^\n]* symbol\n[^\n]* stalls\n\n"));
  EXPECT_THAT(result.out, ContainsRegex("called by[^\n]*\n[^\n]* stalls\n[^\n]* main\n"));
  EXPECT_THAT(result.out, HasSubstr("ended with 0"));
  EXPECT_THAT(result.err, HasSubstr("top needs a terminal"));
}

}  // namespace
}  // namespace pmuagent::live
