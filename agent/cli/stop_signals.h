// Turns SIGINT and SIGTERM into a descriptor, so that a run can end in good order. Session and
// `stat` make one, before there is another thread.
#pragma once

#include <sys/signalfd.h>

#include <csignal>

#include "agent/base/fd.h"

namespace pmuagent {

class StopSignals {
 public:
  // They stay blocked to the end, so that a second Ctrl-C does not lose the report.
  void Catch() {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, &mask_before_);
    fd_ = Fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  }

  int fd() const { return fd_.get(); }
  // What a command is to start with.
  const sigset_t& mask_before() const { return mask_before_; }

  bool HaveCome() {
    if (signalfd_siginfo signal{}; read(fd_.get(), &signal, sizeof(signal)) > 0) {
      have_come_ = true;
      is_from_terminal_ = signal.ssi_code == SI_KERNEL;
    }
    return have_come_;
  }
  // The terminal sends its Ctrl-C to the command too, which may want a moment to clean up.
  bool is_from_terminal() const { return is_from_terminal_; }

 private:
  Fd fd_;
  sigset_t mask_before_{};
  bool have_come_ = false;
  bool is_from_terminal_ = false;
};

}  // namespace pmuagent
