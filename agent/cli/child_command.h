// Runs the COMMAND after `--`. Session calls it on the main thread, before there are other threads.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/fd.h"
#include "agent/base/status.h"

namespace pmuagent {

// COMMAND: forked at once, with the limits and signal mask that we were given, and held back from
// its exec until the counters run.
class ChildCommand {
 public:
  // `signal_mask` is for when ours is no longer the one that we were given.
  static absl::StatusOr<std::unique_ptr<ChildCommand>> Fork(
      const std::vector<std::string>& arguments, const std::string& user, bool stdout_to_stderr,
      const sigset_t* signal_mask = nullptr);
  ChildCommand(const ChildCommand&) = delete;
  ChildCommand& operator=(const ChildCommand&) = delete;
  ~ChildCommand();

  pid_t pid() const { return pid_; }
  const std::string& program() const { return program_; }
  // Readable once it has ended.
  int exit_fd() const { return pidfd_.get(); }

  absl::Status Release();
  bool HasEnded(int wait_ms = 0) const;

  // Its status as a shell gives it. If it still runs, this ends it and `descendants`; dying of
  // that gives 0.
  int End(const std::vector<uint32_t>& descendants);

 private:
  ChildCommand() = default;

  pid_t pid_ = -1;
  std::string program_;
  Fd pidfd_;
  Fd channel_;  // A byte from us lets it go; an errno from it says that the exec failed.
};

}  // namespace pmuagent
