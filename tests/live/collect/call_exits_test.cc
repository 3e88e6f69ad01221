// The ways in which a traced call can end. None of them may harm the program.
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

// By name, the calls that were timed and those that were not.
using CallCounts = std::map<std::string, std::pair<int, int>>;

CallCounts CallsIn(const Result& result) {
  EXPECT_EQ(result.status, 0) << result.err;
  CallCounts counts;
  for (const json report = json::parse(result.out); const json& function : report["functions"])
    counts[function["name"]] = {function["calls"], function["unfinished"]};
  return counts;
}

Result TraceExits(const std::string& functions, const std::string& mode) {
  return Shell(
      "g++ -O2 $SOURCES/exits.cc -o app && pmuagent trace --format json -e faults $(printf "
      "'./app:%s ' " +
      functions + ") -- ./app " + mode);
}

TEST(CallExits, AnExceptionPassesAndTheNextCallIsTimedAlone) {
  const Result result = TraceExits("check", "throws");
  EXPECT_EQ(CallsIn(result), (CallCounts{{"check", {20, 10}}}));
  // Each throw is followed by 50 faults, outside of any call.
  EXPECT_LT(json::parse(result.out)["functions"][0]["summary"]["faults"]["p100"], 10);
}

TEST(CallExits, TailCallsAndSwitchesAreFollowed) {
  const Result result =
      TraceExits("jumps_to_touch touch jumps_to_libc jumps_by_pointer choose", "jumps");
  EXPECT_EQ(CallsIn(result), (CallCounts{{"jumps_to_touch", {10, 0}},
                                         {"touch", {10, 0}},
                                         {"jumps_to_libc", {10, 0}},
                                         {"jumps_by_pointer", {10, 0}},
                                         {"choose", {10, 0}}}));
  EXPECT_GE(json::parse(result.out)["functions"][0]["summary"]["faults"]["p50"], 50);
  EXPECT_EQ(CallsIn(TraceExits("jumps_to_touch", "jumps")),
            (CallCounts{{"jumps_to_touch", {10, 0}}}));
}

#ifdef __x86_64__
TEST(CallExits, FunctionsThatBeginWithALandingPadAreTimedCountedAndSizedAlike) {
  const std::string build = R"sh(cat >app.c <<'END'
static char heap[1 << 20];
static volatile unsigned long used;
void* volatile kept;
__attribute__((noipa)) void touch(void) {}
__attribute__((noipa)) void* malloc(unsigned long bytes) { touch(); return heap + (used += bytes); }
__attribute__((noipa)) void deep(int n) { if (n) deep(n - 1); else kept = malloc(1000); touch(); }
__attribute__((noipa)) void jumps(int n) { deep(n); }
int main(void) { for (int i = 0; i < 10; i++) jumps(2); }
END
    cc -O2 -fno-builtin -fcf-protection=full app.c -o app
    pmuagent )sh";
  EXPECT_EQ(CallsIn(Shell(build + "trace ./app:deep ./app:jumps -e faults --format json -- ./app")),
            (CallCounts{{"deep", {30, 0}}, {"jumps", {10, 0}}}));
  const Recording run(build + "--allocations -e uprobe:./app:deep --format json -- ./app");
  EXPECT_EQ(run.WholeWith("uprobe:./app:deep", ";main;deep;"), 30);
  EXPECT_EQ(run.WholeWith("allocated", ";main;deep;deep;deep;"), 10000);
}
#endif

TEST(CallExits, AnAbandonedTailCallIsNotEndedByTheCalleesNextReturn) {
  EXPECT_EQ(CallsIn(TraceExits("jumps_to_check", "abandons")),
            (CallCounts{{"jumps_to_check", {0, 10}}}));
}

#ifdef __x86_64__
TEST(CallExits, ATableInsideAFunctionGetsNoProbe) {
  const Result result = Shell(
      "cc -O2 $SOURCES/odd_instructions.c -o app\n"
      "pmuagent trace --format json -e faults ./app:pick -- ./app");
  EXPECT_EQ(CallsIn(result), (CallCounts{{"pick", {10, 0}}}));
}

TEST(CallExits, AnAvxInstructionThatOldKernelsSkipGetsNoProbe) {
  const Result result = Shell(R"(cc -O2 $SOURCES/odd_instructions.c -o app
    pmuagent trace -e faults ./app:bits_of -- true; printf $?
    pmuagent -e uprobe:./app:bits_of -- true; printf $?
    pmuagent trace -e faults ./app:leaves -- true; printf $?)");
  EXPECT_EQ(result.out, "222");
  EXPECT_THAT(result.err, testing::ContainsRegex("AVX.*AVX.*jumping through a pointer"));
}
#endif

TEST(CallExits, AProcessWhoseMainThreadHasExitedIsProbed) {
  const Result result = Shell(R"(cat >app.c <<'END'
#include <pthread.h>
#include <unistd.h>
__attribute__((noinline)) void work(void) { usleep(1000); }
void* loop(void* unused) { for (;;) work(); }
int main(void) { pthread_t thread; pthread_create(&thread, 0, loop, 0); pthread_exit(0); }
END
    cc app.c -o app; ./app & until grep -q zombie /proc/$!/status; do sleep 0.01; done
    pmuagent trace --format json -e faults ./app:work -p $! -d 0.3)");
  EXPECT_GT(CallsIn(result)["work"].first, 0);
}

TEST(CallExits, ChildrenOfTheAgentsOwnAncestorsAreFound) {
  const Result result = Shell(R"(g++ -O2 $SOURCES/exits.cc -o app
    sh -c "./app for_ever & until grep -qx app /proc/\$!/comm; do sleep 0.01; done; pmuagent trace --format json -e faults ./app:check -p $$ --with-children -d 0.3; true")");
  EXPECT_GT(CallsIn(result)["check"].first, 0);
}

TEST(CallExits, CoroutinesSwitchInsideACall) {
  const auto [timed, unfinished] = CallsIn(TraceExits("yield", "coroutines"))["yield"];
  EXPECT_EQ(timed + unfinished, 20);
  EXPECT_GE(timed, 9);
}

TEST(CallExits, ARustPanicPasses) {
  if (Shell("rustc --version").status != 0) GTEST_SKIP() << "needs rustc";
  const Result result = Shell(R"(cat >app.rs <<'END'
#[no_mangle] #[inline(never)] pub fn check(fails: bool) { if fails { panic!() } }
fn main() { for i in 0..10 { let _ = std::panic::catch_unwind(|| check(i % 5 == 0)); } }
END
    rustc app.rs && pmuagent trace --format json -e faults ./app:check -- ./app)");
  EXPECT_EQ(CallsIn(result), (CallCounts{{"check", {8, 2}}}));
}

TEST(CallExits, OnlyTheProcessThatWasNamedIsProbed) {
  // The kernel gives a process this mapping when it first passes a probe.
  const Result result = Shell(R"(set -e; g++ -O2 $SOURCES/exits.cc -o app
    ./app for_ever & target=$!; ./app for_ever & other=$!
    pmuagent trace ./app:check -e faults -p $target -d 1 >&2
    for pid in $target $other; do grep -c uprobes /proc/$pid/maps || true; done)");
  EXPECT_THAT(result.out, testing::MatchesRegex("[12]\n0\n")) << result.err;
}

}  // namespace
}  // namespace pmuagent::live
