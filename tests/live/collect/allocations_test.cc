#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

using testing::ContainsRegex;
using testing::Not;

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
  EXPECT_EQ(run.WholeWith("allocated", ";leaks_late;"), 3e6)
      << run.result.err << run["events"] << run["agent"] << run["stacks"];
  EXPECT_THAT(run.result.err, Not(HasSubstr("missing")));
  EXPECT_THAT(run.result.err, Not(HasSubstr("left out")));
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

}  // namespace
}  // namespace pmuagent::live
