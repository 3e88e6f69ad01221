#include "agent/collect/session/session.h"

#include <csignal>

#include "agent/base/log.h"
#include "agent/collect/perf/data_events.h"
#include "agent/collect/sources/caveats.h"
#include "agent/collect/symbolize/profile_builder.h"
#include "agent/profile/analysis/metric_columns.h"
#include "agent/profile/model/names.h"
#include "agent/profile/model/private_text.h"

namespace pmuagent {

absl::Status Session::Open(bool stdout_is_data, const Session* running) {
  RETURN_IF_ERROR(lifetime_.Prepare(run_->request, stdout_is_data, runs_->inheritance));
  PlannedEvents& planned = run_->events;
  absl::StatusOr<LiveRecording> live = LiveRecording::Open(
      *run_->host, planned.plan, options(), running != nullptr ? running->live_.sandbox : nullptr);
  if (!live.ok()) return WithMetricsThatExist(live.status(), run_->host->machine, planned);
  live_ = *std::move(live);
  namer_.emplace(*live_.sandbox, run_->request.naming, options().has_windows);
  LogNew(live_.source->warnings());
  planned.metrics = WithReasonsForStandIns(std::move(planned.metrics), live_.source->events());
  LogNew(WarningsOfEmptyMetrics(planned.metrics, live_.source->events()));
  return absl::OkStatus();
}

void Session::Preload() {
  if (std::exchange(has_preloaded_, true)) return;
  std::vector<std::string> first_files = live_.source->probed_files();
  if (options().target.command) first_files.push_back(lifetime_.command()->program());
  live_.recorder->Preload(first_files, options().target.pids);
}

absl::Status Session::Start() {
  Preload();
  RETURN_IF_ERROR(live_.recorder->Start());
  return lifetime_.Start(live_.source->started_ns());
}

absl::StatusOr<bool> Session::RunUntil(uint64_t time_ns) {
  RETURN_IF_ERROR(live_.recorder->Run(std::min(lifetime_.end_ns(), time_ns), lifetime_.stop_fds()));
  return lifetime_.IsOver(
      [&] { return !options().target.pids.empty() && live_.source->LiveProcesses().empty(); });
}

absl::StatusOr<int> Session::Stop() {
  RETURN_IF_ERROR(live_.recorder->Stop());
  const int status = lifetime_.EndCommand(run_->host->proc);
  if (status == 128 + SIGTRAP &&
      (run_->request.events.allocations || !live_.source->probed_files().empty())) {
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
  profile.metrics = metrics();
  for (std::string& warning : WarningsOfEmptyMetrics(profile.metrics, profile.events))
    profile.warnings.push_back(std::move(warning));
  if (options().stacks.data_addresses && !profile.HasDataAddresses() && !profile.samples.empty())
    profile.warnings.push_back("no sample had a data address; here these events have one: " +
                               EventsWithDataAddresses(run_->host->machine));
  profile.target = SubjectOf(run_->request);
  if (std::string warning = WarningOfManagedHeap(profile); !warning.empty())
    profile.warnings.push_back(std::move(warning));
  // A COMMAND and its files are the user's own choice.
  if (!options().target.command && !run_->request.keeps_private_paths)
    HidePrivateFolders(profile, [&](const std::string& home) {
      // If its file system does not answer, it is taken to be private.
      return TargetReader(*live_.sandbox)
          .Open({Blocker::kFileSystem, 0}, [home] { return IsOthersPrivateHome(home); })
          .value_or(true);
    });
  profile.sampling = DescribeSampling(run_->events.plan, options().counters.sampling);
  if (run_->request.merges_threads) {
    for (Task& task : profile.tasks) task.comm = WithoutThreadNumber(task.comm);
  }
  if (const absl::Status alive = live_.sandbox->CheckAlive(); !alive.ok())
    profile.warnings.emplace_back(alive.message());
  LogNew(profile.warnings);
  return profile;
}

}  // namespace pmuagent
