#include "agent/collect/session/recording.h"

#include <absl/strings/str_format.h>

#include "agent/base/log.h"
#include "agent/collect/sources/run_checks.h"
#include "agent/profile/analysis/run_totals.h"
#include "agent/profile/model/merge.h"

namespace pmuagent {
namespace {

constexpr uint64_t kProgressNs = 500 * kNsPerMs;

void ShowRunning(Session& session) {
  const std::optional<uint64_t> duration_ns = session.run().request.duration_ns;
  const double seconds = static_cast<double>(MonotonicNs() - session.source().started_ns()) / 1e9;
  ShowProgress(absl::StrFormat(
      "recording: %.0f%s s, %d samples; Ctrl-C stops and reports", seconds,
      duration_ns ? absl::StrFormat(" of %g", static_cast<double>(*duration_ns) / 1e9) : "",
      session.source().samples_finished() + session.recorder().samples_finished()));
}

// What has been collected is kept when the run fails on its way.
absl::StatusOr<Recording> RecordOnce(Session& session, bool& was_stopped) {
  const RecordOptions& options = session.run().request.options;
  RETURN_IF_ERROR(session.Start());
  absl::StatusOr<bool> has_ended;
  while (!(has_ended = session.RunUntil(MonotonicNs() + kProgressNs)).value_or(true))
    ShowRunning(session);
  ShowProgress("finding names");
  const absl::StatusOr<int> status = session.Stop();
  was_stopped = session.was_stopped();
  std::vector<std::string> failures;
  for (const absl::Status& failure : {has_ended.status(), status.status()}) {
    if (!failure.ok()) failures.push_back(absl::StrCat("the run has failed: ", failure.message()));
  }
  ASSIGN_OR_RETURN(RawWindow window, session.recorder().Finish());
  Recording recording;
  recording.status = failures.empty() ? *status : 1;
  recording.profile = session.Name(std::move(window), failures);
  if (options.target.command) recording.profile.command_status = recording.status;
  if (!options.traced_functions.empty()) {
    recording.functions = session.source().ReadCalls(recording.profile);
    session.LogNew(recording.profile.warnings);
  }
  ShowProgress("");
  RETURN_IF_ERROR(CheckCounted(recording.profile, options.counters.strict));
  return recording;
}

}  // namespace

absl::StatusOr<Recording> MakeRecording(const RunRequest& request, bool stdout_is_data,
                                        const OpenedCheck& check) {
  const auto runs = std::make_shared<Runs>();
  Recording last;
  const auto run = [&](bool& was_stopped) -> absl::StatusOr<int> {
    ASSIGN_OR_RETURN(std::unique_ptr<PlannedRun> planned, PlannedRun::Of(request));
    Session session(std::move(planned), runs);
    RETURN_IF_ERROR(session.Open(stdout_is_data));
    RETURN_IF_ERROR(check(session));
    ASSIGN_OR_RETURN(last, RecordOnce(session, was_stopped));
    return last.status;
  };
  if (bool was_stopped = false; request.repeats == 1) {
    RETURN_IF_ERROR(run(was_stopped).status());
    return last;
  }
  Merger merger;
  uint32_t kept = 0;
  ASSIGN_OR_RETURN(const Repetition repetition, Repeat(request.repeats, run, [&] {
                     LabelAsRun(++kept, last.profile);
                     return merger.Add(last.profile);
                   }));
  Recording all{.profile = std::move(merger).Finish(), .status = repetition.status};
  if (!repetition.why_fewer.empty())
    LogWarning(all.profile.warnings.emplace_back(repetition.why_fewer));
  return all;
}

}  // namespace pmuagent
