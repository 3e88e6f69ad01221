#include "agent/cli/recording.h"

#include <sys/signalfd.h>

#include <csignal>

#include <absl/strings/str_format.h>

#include "agent/base/log.h"
#include "agent/base/text.h"
#include "agent/cli/child_command.h"
#include "agent/cli/commands.h"
#include "agent/cli/described_host.h"
#include "agent/cli/outputs.h"
#include "agent/cli/record_options.h"
#include "agent/collect/recorder.h"
#include "agent/events/planner.h"
#include "agent/profile/names.h"

namespace pmuagent {
namespace {

constexpr uint64_t kProgressNs = 500 * kNsPerMs;

void ShowRunning(const Recorder& recorder, std::optional<uint64_t> duration_ns) {
  const double seconds = static_cast<double>(MonotonicNs() - recorder.started_ns()) / 1e9;
  ShowProgress(absl::StrFormat(
      "recording: %.0f%s s, %d samples; Ctrl-C stops and reports", seconds,
      duration_ns ? absl::StrFormat(" of %g", static_cast<double>(*duration_ns) / 1e9) : "",
      recorder.samples()));
}

// Returns COMMAND's status, or 0.
absl::StatusOr<int> Collect(Recorder& recorder, const Target& target,
                            std::optional<uint64_t> duration_ns, ChildCommand* command,
                            const Fd& signals) {
  std::vector<int> stop_fds = {signals.get()};
  if (target.command) recorder.ExpectCommand(command->pid(), command->program());
  RETURN_IF_ERROR(recorder.Start());
  if (command != nullptr) {
    stop_fds.push_back(command->exit_fd());
    RETURN_IF_ERROR(command->Release());
  }
  const uint64_t end_ns = duration_ns ? recorder.started_ns() + *duration_ns : UINT64_MAX;
  const bool ends_with_pids = !duration_ns && command == nullptr && !target.pids.empty();
  signalfd_siginfo signal{};
  for (;;) {
    RETURN_IF_ERROR(recorder.Run(std::min(end_ns, MonotonicNs() + kProgressNs), stop_fds));
    if (MonotonicNs() >= end_ns || read(signals.get(), &signal, sizeof(signal)) > 0 ||
        (command != nullptr && command->HasEnded()) ||
        (ends_with_pids && recorder.LiveProcesses().empty())) {
      break;
    }
    ShowRunning(recorder, duration_ns);
  }
  ShowProgress("finding names");
  RETURN_IF_ERROR(recorder.Stop());
  if (command == nullptr) return 0;
  // The terminal sent its Ctrl-C to the command too, which may want a moment to clean up.
  if (signal.ssi_code == SI_KERNEL) command->HasEnded(1000);
  return command->End(target.command ? recorder.LiveProcesses() : std::vector<uint32_t>{});
}

absl::Status CheckCounted(const RecordArguments& arguments, const Profile& profile) {
  if (std::none_of(profile.events.begin(), profile.events.end(),
                   [](const Event& event) { return event.Counted(); })) {
    return Failure("no event counted, so nothing is written; see the warning above");
  }
  if (arguments.options.strict) {
    for (const Event& event : profile.events) {
      if (!event.Counted())
        return Failure("--strict refuses a profile in which ", event.name, " did not count");
    }
  }
  return absl::OkStatus();
}

}  // namespace

Fd CatchStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return Fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
}

absl::StatusOr<Plan> PlanRecording(const Machine& machine, const RecordArguments& arguments) {
  ASSIGN_OR_RETURN(Plan plan, PlanEvents(machine, arguments.events, arguments.options.strict));
  if (arguments.off_cpu) AddWaitEvents(machine, plan);
  return plan;
}

absl::StatusOr<Recording> MakeRecording(const RecordArguments& arguments,
                                        const RecordOptions& options,
                                        const std::vector<Output>& outputs) {
  std::optional<uint64_t> duration_ns;
  if (arguments.duration) {
    ASSIGN_OR_RETURN(duration_ns, ParseDurationNs(*arguments.duration));
  }
  ASSIGN_OR_RETURN(const DescribedHost host, DescribedHost::Read(arguments.sysfs));
  ASSIGN_OR_RETURN(const Plan plan, PlanRecording(host.machine, arguments));

  std::unique_ptr<ChildCommand> command;
  if (!arguments.command.empty()) {
    const bool stdout_is_data =
        outputs.front().path.empty() && outputs.front().format != Format::kText;
    ASSIGN_OR_RETURN(command,
                     ChildCommand::Fork(arguments.command, arguments.run_as, stdout_is_data));
  }
  const Fd signals = CatchStopSignals();
  ASSIGN_OR_RETURN(std::unique_ptr<Recorder> recorder, Recorder::Open(host.machine, plan, options));
  RETURN_IF_ERROR(ChooseValueFor(outputs, recorder->events(), arguments.show.value).status());
  const size_t warned = recorder->warnings().size();
  for (const std::string& warning : recorder->warnings()) LogWarning(warning);

  ASSIGN_OR_RETURN(const int status,
                   Collect(*recorder, options.target, duration_ns, command.get(), signals));
  Recording recording{.profile = recorder->Finish(), .status = status};
  Profile& profile = recording.profile;
  if (!options.traced_functions.empty()) recording.functions = recorder->ReadCalls(profile);
  recorder.reset();
  ShowProgress("");
  profile.target = DescribeTarget(arguments, options);
  profile.sampling = DescribeSampling(options.sampling);
  for (size_t index = warned; index < profile.warnings.size(); ++index)
    LogWarning(profile.warnings[index]);
  RETURN_IF_ERROR(CheckCounted(arguments, profile));
  if (arguments.show.merge_threads) {
    for (Task& task : profile.tasks) task.comm = WithoutThreadNumber(task.comm);
  }
  return recording;
}

}  // namespace pmuagent
