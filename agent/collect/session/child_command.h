// Runs the COMMAND after `--`. It is forked on the main thread, before there are other threads.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <csignal>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/fd.h"
#include "agent/base/status.h"
#include "agent/target/process/proc_fs.h"

namespace pmuagent {

// What the agent was started with. It changes these for itself, but COMMAND is to have them.
struct Inheritance {
  Inheritance() {
    sigprocmask(SIG_BLOCK, nullptr, &blocked_signals);
    getrlimit(RLIMIT_NOFILE, &descriptor_limit);
  }

  sigset_t blocked_signals{};
  rlimit descriptor_limit{};
};

// COMMAND: forked at once, and held back from its exec until the counters run.
class ChildCommand {
 public:
  static absl::StatusOr<std::unique_ptr<ChildCommand>> Fork(
      const std::vector<std::string>& arguments, const std::string& user, bool stdout_to_stderr,
      const Inheritance& inheritance);
  ChildCommand(const ChildCommand&) = delete;
  ChildCommand& operator=(const ChildCommand&) = delete;
  ~ChildCommand();

  pid_t pid() const { return pid_; }
  const std::string& program() const { return program_; }
  // Readable once it has ended.
  int exit_fd() const { return pidfd_.get(); }

  absl::Status Release();
  bool HasEnded(int wait_ms = 0) const;

  // Its status as a shell gives it. If it still runs, this says so and ends it, with those of its
  // descendants that have not detached themselves. Dying of that gives 0.
  int End(const ProcFs& proc);

 private:
  ChildCommand() = default;
  int Terminate();

  pid_t pid_ = -1;
  std::string program_;
  Fd pidfd_;
  Fd channel_;  // A byte from us lets it go; an errno from it says that the exec failed.
};

}  // namespace pmuagent
