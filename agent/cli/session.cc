#include "agent/cli/session.h"

#include <sys/signalfd.h>

#include <csignal>

#include "agent/base/log.h"
#include "agent/base/text.h"
#include "agent/cli/record_options.h"
#include "agent/events/planner.h"
#include "agent/profile/names.h"
#include "agent/record/run_checks.h"
#include "agent/symbolize/profile_builder.h"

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
  ASSIGN_OR_RETURN(ProcFs proc, ProcFs::OfThisNamespace());
  session->recorded_.emplace(RecordedHost{machine, std::move(proc)});
  RETURN_IF_ERROR(CheckRun(*session->recorded_, session->plan_, options));
  return session;
}

absl::Status Session::Open(bool stdout_is_data) {
  if (!arguments_.command.empty()) {
    ASSIGN_OR_RETURN(command_,
                     ChildCommand::Fork(arguments_.command, arguments_.run_as, stdout_is_data));
    options_.target.command_pid = command_->pid();
  }
  signals_ = CatchStopSignals();
  ASSIGN_OR_RETURN(sandbox_, Sandbox::Start());
  ASSIGN_OR_RETURN(source_, BpfSource::Open(*recorded_, plan_, options_, *sandbox_));
  recorder_ = std::make_unique<Recorder>(*recorded_, *source_, *sandbox_, options_,
                                         source_->events().size());
  namer_.emplace(*sandbox_, options_.naming, options_.window_ns != 0);
  LogNew(source_->warnings());
  return absl::OkStatus();
}

absl::Status Session::Start() {
  std::vector<std::string> first_files = source_->probed_files();
  if (options_.target.command) {
    source_->targets().AddProcessAtItsExec(command_->pid());
    first_files.push_back(command_->program());
  }
  recorder_->Preload(first_files);
  RETURN_IF_ERROR(recorder_->Start());
  return command_ ? command_->Release() : absl::OkStatus();
}

absl::StatusOr<bool> Session::RunUntil(uint64_t time_ns) {
  std::vector<int> stop_fds = {signals_.get()};
  if (command_) stop_fds.push_back(command_->exit_fd());
  const uint64_t end_ns = duration_ns_ ? source_->started_ns() + *duration_ns_ : UINT64_MAX;
  RETURN_IF_ERROR(recorder_->Run(std::min(end_ns, time_ns), stop_fds));
  if (signalfd_siginfo signal{}; read(signals_.get(), &signal, sizeof(signal)) > 0) {
    was_interrupted_by_terminal_ = signal.ssi_code == SI_KERNEL;
    return true;
  }
  if (command_ || duration_ns_)
    return MonotonicNs() >= end_ns || (command_ && command_->HasEnded());
  return !options_.target.pids.empty() && source_->LiveProcesses().empty();
}

absl::StatusOr<int> Session::Stop() {
  RETURN_IF_ERROR(recorder_->Stop());
  if (!command_) return 0;
  // The terminal sent its Ctrl-C to the command too, which may want a moment to clean up.
  if (was_interrupted_by_terminal_) command_->HasEnded(1000);
  return command_->End(options_.target.command ? source_->LiveProcesses()
                                               : std::vector<uint32_t>{});
}

void Session::LogNew(const std::vector<std::string>& warnings) {
  constexpr size_t kMostRemembered = 1000;
  if (logged_.size() > kMostRemembered) logged_.clear();
  for (const std::string& warning : warnings) {
    if (logged_.insert(warning).second) LogWarning(warning);
  }
}

Profile Session::Name(const RawWindow& window, const std::vector<std::string>& more_warnings) {
  Profile profile = BuildProfile(window, *namer_);
  profile.warnings.insert(profile.warnings.end(), more_warnings.begin(), more_warnings.end());
  profile.target = DescribeTarget(arguments_, options_);
  if (arguments_.period || std::any_of(profile.events.begin(), profile.events.end(), HasAFrequency))
    profile.sampling = DescribeSampling(options_.sampling);
  if (arguments_.show.merge_threads) {
    for (Task& task : profile.tasks) task.comm = WithoutThreadNumber(task.comm);
  }
  if (const absl::Status alive = sandbox_->CheckAlive(); !alive.ok())
    profile.warnings.emplace_back(alive.message());
  LogNew(profile.warnings);
  return profile;
}

}  // namespace pmuagent
