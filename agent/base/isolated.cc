#include "agent/base/isolated.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "agent/base/files.h"

namespace pmuagent {
namespace {

uint64_t DataBytesInUse() {
  const std::vector<std::string> pages =
      absl::StrSplit(ReadValue("/proc/self/statm").value_or(""), ' ');
  uint64_t data_pages = 0;
  return pages.size() > 5 && absl::SimpleAtoi(pages[5], &data_pages) ? data_pages * getpagesize()
                                                                     : 0;
}

void Limit(int resource, uint64_t value) {
  const rlimit limit{value, value};
  setrlimit(resource, &limit);
}

bool is_isolated = false;

void LimitDescriptors(rlim_t count) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::min(count, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

void WithOpeningAllowed(const std::function<void()>& open_files) {
  if (is_isolated) LimitDescriptors(RLIM_INFINITY);
  open_files();
  if (is_isolated) LimitDescriptors(0);
}

void LimitFurtherMemory(uint64_t bytes) { Limit(RLIMIT_DATA, DataBytesInUse() + bytes); }

std::optional<std::string> RunIsolated(const std::function<std::string()>& job, unsigned seconds,
                                       uint64_t memory_bytes) {
  const Fd result = MemoryFile("");
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_DUMPABLE, 0);
    close(STDERR_FILENO);
    LimitFurtherMemory(memory_bytes);
    is_isolated = true;
    LimitDescriptors(0);
    signal(SIGALRM, SIG_DFL);
    alarm(seconds);
    // An exception must end the child here, not unwind into the parent's code.
    const std::string bytes = [&]() noexcept { return job(); }();
    _exit(WriteAll(result.get(), bytes) ? 0 : 1);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child || status != 0) return std::nullopt;
  return ReadFile(result.Path());
}

}  // namespace pmuagent
