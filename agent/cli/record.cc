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

// They stay blocked to the end, so that a second Ctrl-C does not lose the report.
Fd CatchStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return Fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
}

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
  recorder.Start();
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

bool SavesByDefault(const RecordArguments& arguments) {
  return arguments.show.outputs.empty() && isatty(STDOUT_FILENO) != 0;
}

absl::Status Report(const RecordArguments& arguments, const std::vector<Output>& outputs, View view,
                    Profile& profile) {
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
  if (arguments.show.merge_threads) {
    for (Task& task : profile.tasks) task.comm = WithoutThreadNumber(task.comm);
  }
  const absl::Status shown = Show(arguments.show, outputs, view, profile);
  if (SavesByDefault(arguments)) {
    view.value = ChooseValue(profile.events, arguments.show.value).value_or(ValueChoice{});
    const absl::Status saved = SaveDefaultProfile(profile, view);
    if (!saved.ok()) LogWarning(saved.message());
  }
  return shown;
}

}  // namespace

absl::StatusOr<int> RunRecord(const RecordArguments& arguments) {
  ASSIGN_OR_RETURN(const View view, ToView(arguments.show));
  ASSIGN_OR_RETURN(const std::vector<Output> outputs,
                   PlanOutputs(arguments.show.outputs, arguments.show.format));
  std::vector<Output> all_outputs = outputs;
  if (SavesByDefault(arguments)) all_outputs.push_back({Format::kPprof, kDefaultProfile});
  ASSIGN_OR_RETURN(const RecordOptions options, ToRecordOptions(arguments, view, all_outputs));
  std::optional<uint64_t> duration_ns;
  if (arguments.duration) {
    ASSIGN_OR_RETURN(duration_ns, ParseDurationNs(*arguments.duration));
  }
  ASSIGN_OR_RETURN(const DescribedHost host, DescribedHost::Read(arguments.sysfs));
  ASSIGN_OR_RETURN(const Plan plan, PlanEvents(host.machine, arguments.events, options.strict));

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
  Profile profile = recorder->Finish();
  recorder.reset();
  ShowProgress("");
  profile.target = DescribeTarget(arguments, options);
  profile.sampling = DescribeSampling(options.sampling);
  for (size_t index = warned; index < profile.warnings.size(); ++index)
    LogWarning(profile.warnings[index]);
  RETURN_IF_ERROR(Report(arguments, outputs, view, profile));
  return status;
}

}  // namespace pmuagent
