#include "agent/collect/tracing/held_thread.h"

#include <csignal>

#include <bpf/bpf.h>

#include "agent/collect/tracing/traced_thread.h"

namespace pmuagent {

HeldThread::~HeldThread() {
  Release();
  if (hold_.is_stopped != 0) kill(static_cast<pid_t>(hold_.pid), SIGCONT);
}

// Until its entry is removed, BPF may still give up waiting and stop the thread.
bool HeldThread::Release() {
  if (std::exchange(is_released_, true) || bpf_map_lookup_and_delete_elem(map_, &key_, &hold_) != 0)
    return false;
  if (hold_.is_stopped != 0) WaitUntilStopped(proc_, hold_.tid);
  return hold_.is_stopped == 0;
}

void HeldThread::Stop() {
  tgkill(static_cast<pid_t>(hold_.pid), static_cast<pid_t>(hold_.tid), SIGSTOP);
  Release();
  hold_.is_stopped = 1;
  WaitUntilStopped(proc_, hold_.tid);
}

}  // namespace pmuagent
