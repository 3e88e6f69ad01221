#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

using testing::ContainsRegex;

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

TEST(Wakers, EverySleepThatHasEndedHasOne) {
  const Recording run(R"sh(cat >app.c <<'END'
#include <unistd.h>
int main(void) { for (int i = 0; i < 1000; i++) usleep(500); }
END
    gcc app.c -o app; pmuagent --off-cpu --wakers -e faults --format json -- ./app)sh");
  EXPECT_GT(run.WholeWith("off-cpu", ";usleep;"), 0);
  EXPECT_EQ(run.Sum("off-cpu",
                    [](const json& stack, const std::string& folded) {
                      return absl::StrContains(folded, ";usleep;") && !stack.contains("waker");
                    }),
            0);
}

}  // namespace
}  // namespace pmuagent::live
