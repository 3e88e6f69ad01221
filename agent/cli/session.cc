#include "agent/cli/session.h"

#include <sys/signalfd.h>

#include <csignal>

#include "agent/base/log.h"
#include "agent/base/text.h"
#include "agent/cli/record_options.h"
#include "agent/collect/run_checks.h"
#include "agent/events/planner.h"
#include "agent/profile/names.h"

namespace pmuagent {
namespace {

// They stay blocked to the end, so that a second Ctrl-C does not lose the report.
Fd CatchStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return Fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
}

bool HasAFrequency(const Event& event) {
  return event.pmu != "tracepoint" && event.pmu != "uprobe" && event.pmu != "kprobe";
}

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Session::Plan(const RecordArguments& arguments,
                                                       const RecordOptions& options) {
  ASSIGN_OR_RETURN(DescribedHost host, DescribedHost::Read(arguments.sysfs));
  std::unique_ptr<Session> session(new Session(arguments, options, std::move(host)));
  if (arguments.duration) {
    ASSIGN_OR_RETURN(session->duration_ns_, ParseDurationNs(*arguments.duration));
  }
  const Machine& machine = session->host_.machine;
  ASSIGN_OR_RETURN(session->plan_, PlanEvents(machine, arguments.events, options.strict));
  if (const uint64_t active = options.max_active_groups; active != 0) {
    const uint64_t turns = (session->plan_.groups.size() + active - 1) / active;
    session->round_ns_ = turns == 1 ? 0 : turns * options.rotate_ns;
    // A window in which an event never ran could not be scaled up, and windows would not add up.
    if (options.window_ns != 0 && session->round_ns_ > options.window_ns) {
      return UsageError(
          "the groups need ", turns,
          " turns, which is longer than a window; shorten --rotate or lengthen --interval");
    }
  }
  if (arguments.off_cpu) AddWaitEvents(machine, session->plan_);
  RETURN_IF_ERROR(CheckRun(machine, session->plan_, options));
  return session;
}

absl::Status Session::Open(bool stdout_is_data) {
  if (!arguments_.command.empty()) {
    ASSIGN_OR_RETURN(command_,
                     ChildCommand::Fork(arguments_.command, arguments_.run_as, stdout_is_data));
    options_.target.command_pid = command_->pid();
  }
  signals_ = CatchStopSignals();
  ASSIGN_OR_RETURN(recorder_, Recorder::Open(host_.machine, plan_, options_));
  LogNew(recorder_->warnings());
  return absl::OkStatus();
}

absl::Status Session::Start() {
  if (options_.target.command) recorder_->ExpectCommand(command_->pid(), command_->program());
  RETURN_IF_ERROR(recorder_->Start());
  return command_ ? command_->Release() : absl::OkStatus();
}

absl::StatusOr<bool> Session::RunUntil(uint64_t time_ns) {
  std::vector<int> stop_fds = {signals_.get()};
  if (command_) stop_fds.push_back(command_->exit_fd());
  const uint64_t end_ns = duration_ns_ ? recorder_->started_ns() + *duration_ns_ : UINT64_MAX;
  RETURN_IF_ERROR(recorder_->Run(std::min(end_ns, time_ns), stop_fds));
  if (signalfd_siginfo signal{}; read(signals_.get(), &signal, sizeof(signal)) > 0) {
    was_interrupted_by_terminal_ = signal.ssi_code == SI_KERNEL;
    return true;
  }
  if (command_ || duration_ns_)
    return MonotonicNs() >= end_ns || (command_ && command_->HasEnded());
  return !options_.target.pids.empty() && recorder_->LiveProcesses().empty();
}

absl::StatusOr<int> Session::Stop() {
  RETURN_IF_ERROR(recorder_->Stop());
  if (!command_) return 0;
  // The terminal sent its Ctrl-C to the command too, which may want a moment to clean up.
  if (was_interrupted_by_terminal_) command_->HasEnded(1000);
  return command_->End(options_.target.command ? recorder_->LiveProcesses()
                                               : std::vector<uint32_t>{});
}

void Session::LogNew(const std::vector<std::string>& warnings) {
  constexpr size_t kMostRemembered = 1000;
  if (logged_.size() > kMostRemembered) logged_.clear();
  for (const std::string& warning : warnings) {
    if (logged_.insert(warning).second) LogWarning(warning);
  }
}

void Session::Describe(Profile& profile) {
  profile.target = DescribeTarget(arguments_, options_);
  if (arguments_.period || std::any_of(profile.events.begin(), profile.events.end(), HasAFrequency))
    profile.sampling = DescribeSampling(options_.sampling);
  if (arguments_.show.merge_threads) {
    for (Task& task : profile.tasks) task.comm = WithoutThreadNumber(task.comm);
  }
  LogNew(profile.warnings);
}

}  // namespace pmuagent
