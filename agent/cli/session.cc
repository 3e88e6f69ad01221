#include "agent/cli/session.h"

#include <csignal>

#include "agent/base/log.h"
#include "agent/base/text.h"
#include "agent/cli/record_options.h"
#include "agent/events/planner.h"
#include "agent/perf/data_events.h"
#include "agent/profile/data_access.h"
#include "agent/profile/metric_columns.h"
#include "agent/profile/names.h"
#include "agent/profile/private_text.h"
#include "agent/record/caveats.h"
#include "agent/record/run_checks.h"
#include "agent/symbolize/profile_builder.h"

namespace pmuagent {

absl::StatusOr<std::unique_ptr<Session>> Session::Plan(const RecordArguments& arguments,
                                                       const RecordOptions& options,
                                                       std::shared_ptr<Runs> runs) {
  ASSIGN_OR_RETURN(DescribedHost host, DescribedHost::Read(arguments.machine));
  std::unique_ptr<Session> session(new Session(arguments, options, std::move(host)));
  session->runs_ = std::move(runs);
  if (arguments.duration) {
    ASSIGN_OR_RETURN(session->duration_ns_, ParseDurationNs(*arguments.duration));
  }
  const Machine& machine = session->host_.machine;
  ASSIGN_OR_RETURN(
      session->planned_,
      PlanRequest(machine, {arguments.events, arguments.metrics, options.strict, arguments.off_cpu,
                            MetricUse::kSampling, arguments.filters, arguments.allocations}));
  pmuagent::Plan& plan = session->planned_.plan;
  if (options.data_addresses) RETURN_IF_ERROR(AskForDataAddresses(machine, plan));
  if (const uint64_t active = options.max_active_groups; active != 0) {
    const uint64_t turns = (plan.groups.size() - (arguments.off_cpu ? 1 : 0) -
                            (arguments.allocations ? 1 : 0) + active - 1) /
                           active;
    session->round_ns_ = turns == 1 ? 0 : turns * options.rotate_ns;
    // A window in which an event never ran could not be scaled up, and windows would not add up.
    if (options.window_ns != 0 && session->round_ns_ > options.window_ns) {
      return UsageError(
          "the groups need ", turns,
          " turns, which is longer than a window; shorten --rotate or lengthen --interval");
    }
  }
  ASSIGN_OR_RETURN(RecordedHost recorded, RecordedHost::Of(machine));
  session->recorded_.emplace(std::move(recorded));
  RETURN_IF_ERROR(CheckRun(*session->recorded_, plan, options));
  return session;
}

absl::Status Session::Open(bool stdout_is_data, const Session* running) {
  if (!arguments_.command.empty()) {
    ASSIGN_OR_RETURN(command_, ChildCommand::Fork(arguments_.command, arguments_.run_as,
                                                  stdout_is_data, runs_->inheritance));
    options_.target.command_pid = command_->pid();
  }
  // To the daemon a hang-up means a reload.
  signals_.Catch(options_.window_ns == 0);
  absl::StatusOr<LiveRecording> live = LiveRecording::Open(
      *recorded_, planned_.plan, options_, running != nullptr ? running->live_.sandbox : nullptr);
  if (!live.ok()) return WithMetricsThatExist(live.status(), host_.machine, planned_);
  live_ = *std::move(live);
  namer_.emplace(*live_.sandbox, options_.naming, options_.window_ns != 0);
  LogNew(live_.source->warnings());
  planned_.metrics = WithReasonsForStandIns(std::move(planned_.metrics), live_.source->events());
  LogNew(WarningsOfEmptyMetrics(planned_.metrics, live_.source->events()));
  return absl::OkStatus();
}

void Session::Preload() {
  if (std::exchange(has_preloaded_, true)) return;
  std::vector<std::string> first_files = live_.source->probed_files();
  if (options_.target.command) first_files.push_back(command_->program());
  live_.recorder->Preload(first_files, options_.target.pids);
}

absl::Status Session::Start() {
  Preload();
  RETURN_IF_ERROR(live_.recorder->Start());
  return command_ ? command_->Release() : absl::OkStatus();
}

absl::StatusOr<bool> Session::RunUntil(uint64_t time_ns) {
  std::vector<int> stop_fds = {signals_.fd()};
  if (command_) stop_fds.push_back(command_->exit_fd());
  const uint64_t end_ns = duration_ns_ ? live_.source->started_ns() + *duration_ns_ : UINT64_MAX;
  RETURN_IF_ERROR(live_.recorder->Run(std::min(end_ns, time_ns), stop_fds));
  if (signals_.HaveCome()) return true;
  if (command_ || duration_ns_)
    return MonotonicNs() >= end_ns || (command_ && command_->HasEnded());
  return !options_.target.pids.empty() && live_.source->LiveProcesses().empty();
}

absl::StatusOr<int> Session::Stop() {
  RETURN_IF_ERROR(live_.recorder->Stop());
  if (!command_) return 0;
  if (signals_.is_from_terminal()) command_->HasEnded(1000);
  const int status = command_->End(recorded_->proc);
  if (status == 128 + SIGTRAP &&
      (arguments_.allocations || !live_.source->probed_files().empty())) {
    LogWarning(
        "COMMAND has died of SIGTRAP, perhaps in a copy of probed code that could not be repaired; "
        "probe other functions");
  }
  return status;
}

void Session::LogNew(const std::vector<std::string>& warnings) {
  constexpr size_t kMostRemembered = 1000;
  if (runs_->logged.size() > kMostRemembered) runs_->logged.clear();
  for (const std::string& warning : warnings) {
    if (runs_->logged.insert(warning).second) LogWarning(warning);
  }
}

Profile Session::Name(RawWindow window, const std::vector<std::string>& more_warnings) {
  Profile profile = BuildProfile(std::move(window), *namer_);
  profile.warnings.insert(profile.warnings.end(), more_warnings.begin(), more_warnings.end());
  profile.metrics = planned_.metrics;
  for (std::string& warning : WarningsOfEmptyMetrics(profile.metrics, profile.events))
    profile.warnings.push_back(std::move(warning));
  if (options_.data_addresses && !HasDataAddresses(profile) && !profile.samples.empty())
    profile.warnings.push_back("no sample had a data address; here these events have one: " +
                               EventsWithDataAddresses(host_.machine));
  profile.target = DescribeTarget(arguments_, options_);
  if (std::string warning = WarningOfManagedHeap(profile); !warning.empty())
    profile.warnings.push_back(std::move(warning));
  // A COMMAND and its files are the user's own choice.
  if (!options_.target.command && !arguments_.show.with_source)
    HidePrivateFolders(profile, [&](const std::string& home) {
      // If its file system does not answer, it is taken to be private.
      return TargetReader(*live_.sandbox)
          .Open({Blocker::kFileSystem, 0}, [home] { return IsOthersPrivateHome(home); })
          .value_or(true);
    });
  profile.sampling = DescribeSampling(planned_.plan, options_.sampling);
  if (arguments_.show.merge_threads) {
    for (Task& task : profile.tasks) task.comm = WithoutThreadNumber(task.comm);
  }
  if (const absl::Status alive = live_.sandbox->CheckAlive(); !alive.ok())
    profile.warnings.emplace_back(alive.message());
  LogNew(profile.warnings);
  return profile;
}

}  // namespace pmuagent
