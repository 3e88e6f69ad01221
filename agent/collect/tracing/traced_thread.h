// A target's thread that is put to sleep with ptrace. Unlike SIGSTOP, that is hidden from its
// parent. It sleeps until the thread that has made this object ends, whatever has become of it by
// then, so that thread should have no other work.
#pragma once

#include <sys/user.h>

#include <optional>

#include "agent/target/process/proc_fs.h"

namespace pmuagent {

class TracedThread {
 public:
  // The thread will stop before its next instruction in user space.
  TracedThread(const ProcFs& proc, uint32_t tid);

  // A thread can have only one tracer, and a security module may allow none.
  bool is_traced() const { return is_traced_; }

  // These wait until it has stopped.
  std::vector<uint64_t> RegisterValues() const;
  // Since its exec, or since the system call that returns to `pc`.
  bool HasRunNothing(uint64_t pc) const;
  // If a breakpoint at `address` has earned it a SIGTRAP, it goes on from there with no signal.
  void UndoTrap(uint64_t address) const;

 private:
  std::optional<user_regs_struct> Registers() const;

  const ProcFs& proc_;
  const pid_t tid_;
  const bool is_traced_;
};

// It waits a second at most, for a tracer's stop or for that of SIGSTOP.
void WaitUntilStopped(const ProcFs& proc, uint32_t tid);

}  // namespace pmuagent
