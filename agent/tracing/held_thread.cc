#include "agent/tracing/held_thread.h"

#include <sys/ptrace.h>

#include <csignal>
#include <thread>

#include <bpf/bpf.h>

#include "agent/base/clock.h"

namespace pmuagent {

HeldThread::~HeldThread() {
  Release();
  if (hold_.is_stopped != 0) kill(static_cast<pid_t>(hold_.pid), SIGCONT);
}

void HeldThread::WaitUntilStopped() const {
  for (const uint64_t deadline_ns = MonotonicNs() + kNsPerSecond; MonotonicNs() < deadline_ns;) {
    const std::vector<std::string> state = proc_.StatusField(hold_.tid, "State");
    if (state.empty() || state.front() == "T" || state.front() == "t") return;
    usleep(1000);
  }
}

// Until its entry is removed, BPF may still give up waiting and stop the thread.
bool HeldThread::Release() {
  if (std::exchange(is_released_, true) || bpf_map_lookup_and_delete_elem(map_, &key_, &hold_) != 0)
    return false;
  if (hold_.is_stopped != 0) WaitUntilStopped();
  return hold_.is_stopped == 0;
}

// Unlike SIGSTOP, a tracer's stop is hidden from the parent. It ends with the tracer's thread,
// whatever has become of the traced one by then.
void HeldThread::WhileAsleep(const std::function<void()>& work) {
  std::thread([&] {
    const auto tid = static_cast<pid_t>(hold_.tid);
    const bool is_traced =
        ptrace(PTRACE_SEIZE, tid, 0, 0) == 0 && ptrace(PTRACE_INTERRUPT, tid, 0, 0) == 0;
    if (!is_traced) tgkill(static_cast<pid_t>(hold_.pid), tid, SIGSTOP);
    Release();
    if (!is_traced) hold_.is_stopped = 1;
    WaitUntilStopped();
    work();
  }).join();
}

}  // namespace pmuagent
