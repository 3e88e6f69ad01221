// Uprobes reach all of the target's processes and no others, and harm none.
#include <unistd.h>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

using testing::Not;

constexpr char kHits[] = "-e uprobe:probed:work";
constexpr char kEvent[] = "uprobe:probed:work";
constexpr char kNewCgroup[] =
    R"sh(mkdir cg; mount -t cgroup2 none cg; group=cg/probed-$RANDOM$$$(date +%N); mkdir $group
  trap 'until rmdir $group; do sleep 0.1; done; umount cg' EXIT
)sh";

int CallCountIn(const Result& result) {
  return json::parse(result.out).at("functions").at(0).at("calls");
}

// A thread can go on before it is caught: seldom if it may use only one CPU, and otherwise the more
// often the slower the machine is.
void ExpectEveryHitOrAWarning(const Recording& run, int hits, bool has_one_cpu) {
  SCOPED_TRACE(run.result.err);
  const bool is_warned = absl::StrContains(run.result.err, "the first hits of");
  const int missable = !is_warned ? 0 : has_one_cpu ? 20 : hits / 2;
  EXPECT_THAT(run.Book(kEvent, "attributed"),
              testing::AllOf(testing::Le(hits), testing::Ge(hits - missable)));
}

TEST(ProbeScope, HasEveryHitOfChildrenHoweverShortTheirLives) {
  const std::string family = " -- $(command -v probed) family-in-turn";
  const Recording run = Record(kHits + family);
  EXPECT_EQ(run.Book(kEvent, "attributed"), 200) << run.result.err;
  EXPECT_EQ(CallCountIn(Shell("pmuagent trace probed:work -e faults --format json" + family)), 200);
  EXPECT_EQ(
      Record(absl::StrCat(kHits, " -i -- $(command -v probed) family")).Book(kEvent, "attributed"),
      0);
}

// Before Linux 6.12 an exit may have to be held, and two CPUs can hold only one at a time.
TEST(ProbeScope, HasEveryHitOfChildrenThatRunTogetherOrSaysSo) {
  const Recording run = Record(absl::StrCat(kHits, " -- $(command -v probed) family"));
  if (run.Book(kEvent, "attributed") == 200) return;
  EXPECT_LT(LinuxVersion(), 612);
  EXPECT_THAT(run.result.err, HasSubstr("the first hits of"));
  // Only the children that have had a child of their own can have lost theirs.
  EXPECT_THAT(run.Book(kEvent, "attributed"), testing::AllOf(testing::Ge(100), testing::Lt(200)));
}

TEST(ProbeScope, ACommandThatEndsAtOnceMissesNothing) {
  const Recording run = Record(absl::StrCat(kHits, " -- probed calls 3"));
  EXPECT_EQ(run.Book(kEvent, "attributed"), 3);
  EXPECT_THAT(run.result.err, Not(HasSubstr("missing")));
}

TEST(ProbeScope, FollowsTheChildrenOfAnyThreadOfARunningProcess) {
  const Result result = Shell(R"sh($(command -v probed) serves & server=$!
    (until [ -e probed ]; do sleep 0.01; done; sleep 1; touch go) &
    pmuagent trace probed:work -e faults --format json -p $server)sh");
  EXPECT_EQ(CallCountIn(result), 200) << result.err;
}

TEST(ProbeScope, ReachesAChildOfANamedProcessThatHasAnotherName) {
  const Result result = Shell(R"sh($(command -v probed) serves & server=$!
    (until [ -e probed ]; do sleep 0.01; done; sleep 1; touch go) &
    pmuagent trace probed:work -e faults --format json -p $server --comm probed)sh");
  EXPECT_EQ(CallCountIn(result), 100) << result.err;
}

TEST(ProbeScope, OutlastsTheMainThread) {
  for (const char* mode : {"outlives", "execs"}) {
    const Recording run = Record(absl::StrCat(kHits, " -- $(command -v probed) ", mode));
    EXPECT_EQ(run.Book(kEvent, "attributed"), 50) << mode;
  }
}

TEST(ProbeScope, LeavesOtherProcessesAloneWhateverTheTarget) {
  for (const char* target : {"-p $server", "-t $server", "--comm server", "--cgroup $PWD/$group"}) {
    const Result result = Shell(absl::StrCat(kNewCgroup, R"sh(
      sh -c "echo \$\$ >$group/cgroup.procs; exec probed serves" & server=$!
      pmuagent )sh",
                                             kHits, " ", target, R"sh( >&2 & agent=$!
      until [ -e probed ]; do sleep 0.01; done
      probed tells; kill $agent $server; wait)sh"));
    EXPECT_EQ(result.out, "clean\n") << target << ": " << result.err;
  }
  const Result result =
      Shell(absl::StrCat("(until [ -e probed ]; do sleep 0.01; done; probed tells; touch go) &\n",
                         "pmuagent ", kHits, " -- $(command -v probed) serves >&2"));
  EXPECT_EQ(result.out, "clean\n") << result.err;
}

TEST(ProbeScope, InAPidNamespaceTheHostIsThatNamespace) {
  const Result result =
      Shell(absl::StrCat("(until [ -e probed ]; do sleep 0.01; done; probed tells; touch go) &\n",
                         "unshare --pid --fork --mount-proc pmuagent -a ", kHits,
                         " -- $(command -v probed) serves >&2"));
  EXPECT_EQ(result.out, "clean\n") << result.err;
}

TEST(ProbeScope, EndsForAChildThatLeavesTheCgroup) {
  const Result result =
      Shell(absl::StrCat(kNewCgroup, R"sh(own=cg$(sed -n 's/^0:://p' /proc/self/cgroup)
    cat >inside.sh <<END
echo \$\$ >$group/cgroup.procs; until [ "\$(probed tells)" = probed ]; do sleep 0.05; done
sh -c 'echo \$\$ >$own/cgroup.procs; exec probed leaves'; probed tells
END
    pmuagent )sh",
                         kHits, " --cgroup $PWD/$group -o out.txt -- timeout 60 sh inside.sh"));
  EXPECT_EQ(result.out, "probed\n") << result.err;
}

TEST(ProbeScope, BeginsLateAndSaysSoForAProcessThatAnotherMovesIntoTheCgroup) {
  const Result result =
      Shell(absl::StrCat(kNewCgroup, R"sh(probed serves & server=$!
    pmuagent )sh",
                         kHits, R"sh( --cgroup $PWD/$group -o out.txt -- timeout 60 sh -c "
      echo $server >$group/cgroup.procs; until [ -e probed ]; do sleep 0.01; done"
    kill $server; wait; ls probed)sh"));
  EXPECT_EQ(result.out, "probed\n") << result.err;
  EXPECT_THAT(result.err, HasSubstr("the first hits of 1 process"));
}

TEST(ProbeScope, AProgramThatMovesItsCodeSurvivesAndIsToldOf) {
  for (const char* how : {"mremap", "mmap", "malloc", "file"}) {
    const Recording run = Record(absl::StrCat(kHits, " -- probed moves ", how));
    EXPECT_EQ(run.result.status, 0) << how;
    EXPECT_EQ(run.Book(kEvent, "attributed"), 5) << how;
    EXPECT_THAT(run.result.err, HasSubstr("has made a copy of its code")) << how;
  }
  EXPECT_EQ(Shell("pmuagent trace probed:work -e faults -- probed moves mmap").status, 0);
}

TEST(ProbeScope, ACopyThatRunsElsewhereIsRepairedAndNoParentSeesAStop) {
  if (sysconf(_SC_NPROCESSORS_ONLN) < 2) GTEST_SKIP() << "the repair needs a second CPU";
  const Result result = Shell(absl::StrCat("pmuagent ", kHits, R"sh( -o out.txt -- bash -c '
    set -m; for how in elsewhere mremap malloc file; do probed moves $how; echo $?; done')sh"));
  EXPECT_EQ(result.out, "0\n0\n0\n0\n") << result.err;
}

TEST(ProbeScope, ACopyThatFirstRunsAfterTheRunIsRepairedToo) {
  const Result result = Shell(absl::StrCat("probed moves later & target=$!; pmuagent -p $target ",
                                           kHits, R"sh( -o out.txt & agent=$!
    until [ -e copied ]; do sleep 0.01; done; kill $agent; wait $agent; touch go; wait $target)sh"));
  EXPECT_EQ(result.status, 0) << result.err;
}

TEST(ProbeScope, ACopyThatRunsElsewhereIsFoundInTimeWithOneCpu) {
  const Result result =
      Shell(absl::StrCat("taskset 1 pmuagent ", kHits, " -- probed moves elsewhere"));
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.err, HasSubstr("has made a copy of its code"));
}

TEST(ProbeScope, ACopyInExecutableMemorySurvivesItsHitsEvenWithOneCpu) {
  for (const char* cpus : {"taskset 1 ", ""}) {
    const Result result = Shell(absl::StrCat(cpus, "pmuagent ", kHits, R"sh( -o out.txt -- sh -c '
      for threads in 1 4 400; do probed runs-copy $threads; echo $?; done')sh"));
    EXPECT_EQ(result.out, "0\n0\n0\n") << cpus << result.err;
    EXPECT_THAT(result.err, HasSubstr("has made a copy of its code")) << cpus;
  }
}

TEST(ProbeScope, AProcessThatHasJustLeftTheTargetSurvivesItsHooksAndCopies) {
  for (const char* does : {"hooks", "hooks at-once", "later"}) {
    const Result result = Shell(absl::StrCat("probed strays ", does, R"sh( & target=$!
      pmuagent -e uprobe:probed:hooked,uprobe:probed:work --comm probed -o out.txt & agent=$!
      until [ -e hooked -o -e copied ] || ! kill -0 $target; do sleep 0.01; done
      ln -sf $(command -v probed) renames; ./renames joins
      kill $agent; wait $agent; touch go; wait $target)sh"));
    EXPECT_EQ(result.status, 0) << does << ": " << result.err;
  }
}

// The saved bytes are put back after the run.
TEST(ProbeScope, AProgramThatHooksWithOneJumpHasItsSavedBytesRepairedAndNoOthers) {
  std::vector<const char*> places = {"record", "pointer"};
#ifdef __x86_64__
  places.push_back("static");
#endif
  for (const char* place : places) {
    const Result result = Shell(absl::StrCat("probed hooks-briefly ", place, R"sh( & target=$!
      pmuagent -e uprobe:probed:hooked,uprobe:probed:work -p $target -o out.txt & agent=$!
      until [ -e hooked ] || ! kill -0 $target; do sleep 0.01; done
      kill $agent; wait $agent; touch go; wait $target)sh"));
    EXPECT_EQ(result.out, "kept\nkept\nkept\n") << place << ": " << result.err;
  }
}

TEST(ProbeScope, AProgramThatHooksAfterMisreadingABreakpointGetsARightTrampoline) {
#ifdef __x86_64__
  const std::vector<std::string> functions = {"cut_in_two",   "loads_nearby",    "branches",
                                              "loads_number", "lands_and_saves", "lands"};
#else
  const std::vector<std::string> functions = {"loads_nearby", "adds", "branches"};
#endif
  std::string events;
  std::string expected;
  for (const std::string& function : functions) {
    absl::StrAppend(&events, " -e uprobe:probed:", function);
    expected += "109 9\n";
  }
  const Result result = Shell("pmuagent -o out.txt" + events + " -- probed hooks-decoded");
  EXPECT_EQ(result.out, expected) << result.err;
}

TEST(ProbeScope, AProgramThatHooksAVeryShortFunctionCanPutItsReturnBack) {
  const Result result = Shell("pmuagent trace probed:is_short -- probed hooks-short");
  EXPECT_THAT(result.out, testing::StartsWith("201 9\n")) << result.err;
}

// The run ends while the function is hooked, and another process is probed meanwhile.
TEST(ProbeScope, AProgramThatHooksAProbedFunctionSurvivesAndIsToldOf) {
  for (const char* reads : {"first", "last"}) {
    const Result result = Shell(absl::StrCat("probed hooks ", reads, R"sh( when-probed & target=$!
      pmuagent -e uprobe:probed:hooked,uprobe:probed:work --comm probed -o out.txt & agent=$!
      until [ -e hooked ]; do sleep 0.01; done
      ln -s $(command -v probed) renames; ./renames joins
      kill $agent; wait $agent; touch go; wait $target)sh"));
    EXPECT_EQ(result.status, 0) << reads << ": " << result.err;
    EXPECT_THAT(result.err, HasSubstr("rewrites probed code")) << reads;
  }
}

TEST(ProbeScope, AProgramThatHooksIsLeftOutOfTheWholeHostAndNoParentSeesAStop) {
  if (sysconf(_SC_NPROCESSORS_ONLN) < 2) GTEST_SKIP() << "a hold needs a second CPU";
  const std::string script =
      absl::StrCat(InGuest() ? "# host\n" : "", "touch go; pmuagent -a ", kHits,
                   R"sh(,uprobe:probed:hooked --format json -- bash -c '
    set -m; probed hooks last when-probed; echo "status $?" >&2; probed calls 7')sh");
  const Recording run(script);
  EXPECT_THAT(run.result.err, HasSubstr("status 0\n"));
  EXPECT_THAT(run.result.err, HasSubstr("rewrites probed code"));
  EXPECT_EQ(run.Book(kEvent, "attributed"), 7);
}

TEST(ProbeScope, AFunctionThatIsAlreadyHookedIsLeftAlone) {
  const Result result = Shell(R"sh(probed hooks first & target=$!
    until [ -e hooked ]; do sleep 0.01; done
    pmuagent -e uprobe:probed:hooked -p $target -d 0.5 -o out.txt; touch go; wait $target)sh");
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.err, HasSubstr("rewrites probed code"));
}

// The agent's COMMAND starts once the target has been looked at.
TEST(ProbeScope, AProgramThatIsInTheMiddleOfAHookIsLeftAlone) {
  for (const char* page : {"", "executable"}) {
    const Result result = Shell(absl::StrCat("probed hooks-slowly ", page, R"sh( & target=$!
      until [ -e writable ]; do sleep 0.01; done
      pmuagent -e uprobe:probed:hooked -p $target -o out.txt -- sh -c "touch attached
        until [ -e hooked ] || ! kill -0 $target; do sleep 0.01; done"
      touch go; wait $target)sh"));
    EXPECT_EQ(result.status, 0) << page << ": " << result.err;
    EXPECT_THAT(result.err, HasSubstr("rewrites probed code")) << page;
  }
}

TEST(ProbeScope, AProgramThatJoinsAtItsExecHasEveryHit) {
  for (const char* target : {"--comm probed", "--cgroup $PWD/$group"}) {
    const Recording run(absl::StrCat(kNewCgroup, R"sh(
      join() { sh -c "echo \$\$ >$group/cgroup.procs; exec $(command -v probed) $1"; }
      join waits & first=$!
      pmuagent --format json )sh",
                                     kHits, " ", target, R"sh( & agent=$!
      wait $first; join family-in-turn; kill $agent; wait $agent)sh"));
    EXPECT_EQ(run.Book(kEvent, "attributed"), 200) << target << ": " << run.result.err;
  }
}

void ExpectJoinersToBeCaught(bool has_one_cpu) {
  for (const auto& [target, joins] : {std::pair{"--comm joiner", "takes-name joiner"},
                                      std::pair{"--cgroup $PWD/$group", "enters $group"}}) {
    const Recording run(absl::StrCat(kNewCgroup, R"sh(ln -s $(command -v probed) joiner
      sh -c "echo \$\$ >$group/cgroup.procs; exec ./joiner waits" & first=$!
      pmuagent --format json )sh",
                                     kHits, " ", target, " & agent=$!; wait $first\n",
                                     has_one_cpu ? "taskset 1 " : "", "probed ", joins,
                                     "; kill $agent; wait $agent"));
    SCOPED_TRACE(target);
    ExpectEveryHitOrAWarning(run, 400, has_one_cpu);
  }
}

TEST(ProbeScope, ARunningProcessThatTakesTheNameOrEntersTheCgroupIsCaught) {
  ExpectJoinersToBeCaught(true);
}

TEST(ProbeScope, OneThatEscapesToAnotherCpuAsItJoinsIsWarnedOf) { ExpectJoinersToBeCaught(false); }

TEST(ProbeScope, AThreadThatAnotherNamesIsWarnedOfSinceItIsNotHeld) {
  const Recording run(absl::StrCat(R"sh(ln -s $(command -v probed) joiner; ./joiner waits & first=$!
    pmuagent --format json --comm joiner )sh",
                                   kHits, R"sh( & agent=$!
    wait $first; probed gives-name; kill $agent; wait $agent)sh"));
  EXPECT_THAT(run.result.err, HasSubstr("the first hits of 1 process"));
}

TEST(ProbeScope, AnOrphanThatTheAgentAdoptsAsPidOneIsStillProbed) {
  const Recording run(
      absl::StrCat(R"sh(cat >orphan.sh <<END
until grep -q '^PPid:.1$' /proc/\$\$/status; do sleep 0.01; done
$(command -v probed) calls 7; touch done
END
    unshare --pid --fork --mount-proc pmuagent -a --comm probed --format json )sh",
                   kHits, " -- sh -c '(sh orphan.sh &); until [ -e done ]; do sleep 0.01; done'"));
  EXPECT_EQ(run.Book(kEvent, "attributed"), 7) << run.result.err;
}

TEST(ProbeScope, TheAgentsOwnThreadsDoNotJoinByTheirNames) {
  const Recording run = Record(absl::StrCat(kHits, " --comm 'pmuagent*' -d 0.5"));
  EXPECT_THAT(run.result.err, Not(HasSubstr("the first hits of")));
}

TEST(ProbeScope, NewProcessesAndProgramsAreCaughtWithOneCpu) {
  const Recording run(absl::StrCat(R"sh(taskset -p 1 $$ >/dev/null
    probed waits & first=$!
    pmuagent --format json --comm probed )sh",
                                   kHits, R"sh( & agent=$!
    wait $first; $(command -v probed) family-in-turn; kill $agent; wait $agent)sh"));
  ExpectEveryHitOrAWarning(run, 200, true);
}

TEST(ProbeScope, ASetuidCommandOrChildHasItsHits) {
  const std::string start =
      "mkdir t; mount -t tmpfs none t; cp $(command -v probed) t; chmod u+s t/probed; chmod a+rx . "
      "..\n"
      "trap 'umount t' EXIT; pmuagent --run-as nobody --format json -e uprobe:t/probed:work -- ";
  EXPECT_EQ(Recording(start + "t/probed calls 50").Book("uprobe:t/probed:work", "attributed"), 50);
  const Recording child(start + "sh -c 't/probed calls 50; true'");
  EXPECT_EQ(child.Book("uprobe:t/probed:work", "attributed"), 50) << child.result.err;
  EXPECT_THAT(child.result.err, Not(HasSubstr("missing")));
}

TEST(ProbeScope, LeavesNoDefinitionBehind) {
  const Result result =
      Shell(absl::StrCat(R"sh(mkdir t; mount -t tracefs none t; cp t/uprobe_events before
    echo "p:pmuagent_1_dead/p0 $(command -v probed):0" >>t/uprobe_events
    pmuagent )sh",
                         kHits, R"sh( -o out.txt -- grep -v -x -F -f before t/uprobe_events >during
    grep -c dead during; grep -c pmuagent during; grep -c -F -f during t/uprobe_events; umount t)sh"));
  EXPECT_EQ(result.out, "0\n1\n0\n") << result.err;
}

TEST(GoProbes, ACallThatGrowsTheStackIsOneHit) {
  const Recording run(R"sh(cat >app.go <<'END'
package main

//go:noinline
func deep(n int) int {
	var pad [64]int
	if pad[n%64] = n; n == 0 {
		return 0
	}
	return deep(n-1) + pad[(n+1)%64]
}

func main() { deep(4999) }
END
    go build -o app app.go; pmuagent --format json -e uprobe:./app:main.deep -- ./app)sh");
  EXPECT_EQ(run.Book("uprobe:./app:main.deep", "attributed"), 5000);
  EXPECT_THAT(run.result.err, Not(HasSubstr("missing")));
}

}  // namespace
}  // namespace pmuagent::live
