// Turns the signals that end a run into a descriptor, so that it can end in good order. It is made
// before there is another thread.
#pragma once

#include <sys/signalfd.h>

#include <csignal>

#include "agent/base/fd.h"

namespace pmuagent {

class StopSignals {
 public:
  // They stay blocked to the end, so that a second Ctrl-C does not lose the report.
  void Catch(bool stops_at_hang_up) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    if (!IsIgnored(SIGQUIT)) sigaddset(&signals, SIGQUIT);
    if (stops_at_hang_up && !IsIgnored(SIGHUP)) sigaddset(&signals, SIGHUP);
    fd_ = Fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
    // These would end the process too, and none is a reason to lose what it has collected.
    for (const int signal : {SIGUSR1, SIGUSR2, SIGPIPE, SIGXFSZ, SIGIO, SIGPWR, SIGALRM})
      sigaddset(&signals, signal);
    for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) sigaddset(&signals, signal);
    sigprocmask(SIG_BLOCK, &signals, nullptr);
  }

  int fd() const { return fd_.get(); }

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
  // As under nohup, or in a shell's background job.
  static bool IsIgnored(int signal) {
    struct sigaction action {};
    return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
  }

  Fd fd_;
  bool have_come_ = false;
  bool is_from_terminal_ = false;
};

}  // namespace pmuagent
