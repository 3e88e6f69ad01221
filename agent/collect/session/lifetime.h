// What begins and ends a run: COMMAND, the duration, a signal, or the end of the target's last
// process. Only the main thread uses it.
#pragma once

#include <functional>
#include <memory>

#include "agent/collect/session/child_command.h"
#include "agent/collect/session/run_request.h"
#include "agent/collect/session/stop_signals.h"

namespace pmuagent {

class Lifetime {
 public:
  // Forks COMMAND, which waits for Start, and notes its pid in the request. It also blocks the
  // signals that end a run for good, so it comes before any thread.
  absl::Status Prepare(RunRequest& request, bool stdout_is_data, const Inheritance& inheritance);
  absl::Status Start(uint64_t start_ns);

  // A wait should end by this time, or when one of these descriptors is readable.
  uint64_t end_ns() const { return end_ns_; }
  std::vector<int> stop_fds() const;
  // The target's end counts only where neither COMMAND nor a duration says how long to run.
  bool IsOver(const std::function<bool()>& has_target_ended);
  // Returns COMMAND's status, or 0.
  int EndCommand(const ProcFs& proc);

  bool was_stopped() { return signals_.HaveCome(); }
  const ChildCommand* command() const { return command_.get(); }

 private:
  StopSignals signals_;
  std::unique_ptr<ChildCommand> command_;
  std::optional<uint64_t> duration_ns_;
  uint64_t end_ns_ = UINT64_MAX;
};

struct Repetition {
  int status = 0;         // The highest of COMMAND's.
  std::string why_fewer;  // Empty unless a run has failed, or has ended with another status.
};

// Makes up to `count` runs, and calls `keep` after each that is fit to be averaged with the first.
// `run` returns COMMAND's status, and sets its argument if a signal has ended the run.
absl::StatusOr<Repetition> Repeat(uint32_t count,
                                  const std::function<absl::StatusOr<int>(bool& was_stopped)>& run,
                                  const std::function<absl::Status()>& keep);

}  // namespace pmuagent
