// A thread that BPF holds, as bpf/holds.h explains. It goes on when this object ends, at the
// latest.
#pragma once

#include "agent/target/process/proc_fs.h"
#include "pmuagent/probes.h"

namespace pmuagent {

class HeldThread {
 public:
  // One that is to be caught does not spin, and its key is 0.
  HeldThread(const ProcFs& proc, int map, uint64_t key, const pa_hold& hold)
      : proc_(proc), map_(map), key_(key), hold_(hold) {}
  HeldThread(const HeldThread&) = delete;
  HeldThread& operator=(const HeldThread&) = delete;
  ~HeldThread();

  const pa_hold& hold() const { return hold_; }
  // Ends the spinning, and returns whether the thread has waited until now. If it has not, BPF may
  // have stopped it, and then it stays so.
  bool Release();
  // Lets it finish its system call, and stops it with SIGSTOP after that.
  void Stop();

 private:
  const ProcFs& proc_;
  const int map_;
  const uint64_t key_;
  pa_hold hold_;
  bool is_released_ = false;
};

}  // namespace pmuagent
