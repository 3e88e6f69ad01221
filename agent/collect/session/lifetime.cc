#include "agent/collect/session/lifetime.h"

namespace pmuagent {

absl::Status Lifetime::Prepare(RunRequest& request, bool stdout_is_data,
                               const Inheritance& inheritance) {
  Target& target = request.options.target;
  if (request.has_command()) {
    ASSIGN_OR_RETURN(command_, ChildCommand::Fork(target.command_words, request.run_as,
                                                  stdout_is_data, inheritance));
    target.command_pid = command_->pid();
  }
  duration_ns_ = request.duration_ns;
  signals_.Catch(!request.reloads_at_hang_up);
  return absl::OkStatus();
}

absl::Status Lifetime::Start(uint64_t start_ns) {
  end_ns_ = start_ns + std::min(duration_ns_.value_or(UINT64_MAX), UINT64_MAX - start_ns);
  return command_ ? command_->Release() : absl::OkStatus();
}

std::vector<int> Lifetime::stop_fds() const {
  return command_ ? std::vector{signals_.fd(), command_->exit_fd()} : std::vector{signals_.fd()};
}

bool Lifetime::IsOver(const std::function<bool()>& has_target_ended) {
  if (signals_.HaveCome() || MonotonicNs() >= end_ns_) return true;
  return command_ ? command_->HasEnded() : !duration_ns_ && has_target_ended();
}

int Lifetime::EndCommand(const ProcFs& proc) {
  if (!command_) return 0;
  if (signals_.is_from_terminal()) command_->HasEnded(1000);
  return command_->End(proc);
}

absl::StatusOr<Repetition> Repeat(uint32_t count,
                                  const std::function<absl::StatusOr<int>(bool& was_stopped)>& run,
                                  const std::function<absl::Status()>& keep) {
  bool was_stopped = false;
  ASSIGN_OR_RETURN(const int first, run(was_stopped));
  RETURN_IF_ERROR(keep());
  for (uint32_t done = 1; done < count && !was_stopped; ++done) {
    const absl::StatusOr<int> status = run(was_stopped);
    if (was_stopped) break;  // A run that was cut short would pull the mean down.
    if (!status.ok()) return Repetition{std::max(first, 1), std::string(status.status().message())};
    if (*status != first) {
      return Repetition{
          std::max(first, *status),
          absl::StrCat("run ", done + 1, " of COMMAND ended with status ", *status, " and not ",
                       first, ", so it is left out and no more are made")};
    }
    RETURN_IF_ERROR(keep());
  }
  return Repetition{first};
}

}  // namespace pmuagent
