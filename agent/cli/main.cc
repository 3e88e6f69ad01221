#include <malloc.h>

#include <csignal>

#include "agent/base/log.h"
#include "agent/cli/commands.h"

int main(int argc, char** argv) {
  std::signal(SIGCHLD,
              SIG_DFL);  // If it were inherited as ignored, children would leave no status.
  // An arena for each thread would keep freed memory that no other thread can use.
  mallopt(M_ARENA_MAX, 1);
  // Profiles are many small objects, and without this each free() of a large one sweeps them all.
  mallopt(M_MXFAST, 0);
  pmuagent::SetUpLogging();
  const absl::StatusOr<int> status = pmuagent::RunCommandLine({argv + 1, argv + argc});
  if (status.ok()) return *status;
  // A reader such as `head` has what it wants, and SIGPIPE may be blocked.
  if (absl::IsCancelled(status.status())) return 128 + SIGPIPE;
  pmuagent::LogError(status.status().message());
  return absl::IsInvalidArgument(status.status()) ? 2 : 1;
}
