#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

// The program stops the agent, and makes 5,000 calls from code that has no rules yet, since `env`
// is COMMAND. The agent goes on once the program has used that much CPU time, or has made them all.
Recording RecordBurstWithAgentStopped(const std::string& options, int cpu_ms) {
  return Recording(absl::StrCat(R"sh(cat >app.c <<'END'
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>
void* volatile kept;
__attribute__((noipa)) void bursts(void) {
  for (int call = 0; call < 5000; call++) kept = malloc(100), getpgid(0);
}
static void resume_agent(int unused) { kill(getppid(), SIGCONT); }
int main(int count, char** words) {
  const int ms = atoi(words[1]);
  signal(SIGPROF, resume_agent);
  kill(getppid(), SIGSTOP);
  setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {ms / 1000, ms % 1000 * 1000}}, NULL);
  bursts();
  resume_agent(0);
}
END
    cc -O1 app.c -o app; pmuagent --format json )sh",
                                options, " -- env ./app ", cpu_ms));
}

TEST(BurstInNewCode, KeepsTheStacksOfAllocationsWhileTheAgentIsLate) {
  const Recording run = RecordBurstWithAgentStopped("--allocations", 50);
  EXPECT_EQ(run.WholeWith("allocated", ";main;bursts;"), 500e3) << run.result.err;
  EXPECT_EQ(run.WholeWith("live", ";main;bursts;"), 500e3);
}

TEST(BurstInNewCode, KeepsTheStacksOfUprobesWhileTheAgentIsLate) {
  const Recording run = RecordBurstWithAgentStopped("-e uprobe:libc:malloc", 50);
  EXPECT_EQ(run.WholeWith("uprobe:libc:malloc", ";main;bursts;"), 5000) << run.result.err;
}

TEST(BurstInNewCode, KeepsTheStacksOfSystemCallsWhileTheAgentIsLate) {
  const Recording run = RecordBurstWithAgentStopped("-e syscalls:sys_enter_getpgid", 50);
  EXPECT_EQ(run.WholeWith("syscalls:sys_enter_getpgid", ";main;bursts;"), 5000) << run.result.err;
}

TEST(BurstInNewCode, EndsThoughTheAgentNeverAnswers) {
  const Recording run = RecordBurstWithAgentStopped("--allocations", 1'000'000);
  EXPECT_EQ(run.result.status, 0);
  EXPECT_GE(run.Book("allocated", "attributed"), 500e3);
  EXPECT_THAT(run.result.err, HasSubstr("because the agent fell behind"));
}

}  // namespace
}  // namespace pmuagent::live
