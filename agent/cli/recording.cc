#include "agent/cli/recording.h"

#include <absl/strings/str_format.h>

#include "agent/base/log.h"
#include "agent/cli/session.h"
#include "agent/profile/merge.h"
#include "agent/profile/run_totals.h"

namespace pmuagent {
namespace {

constexpr uint64_t kProgressNs = 500 * kNsPerMs;

void ShowRunning(Session& session) {
  const std::optional<uint64_t> duration_ns = session.duration_ns();
  const double seconds = static_cast<double>(MonotonicNs() - session.source().started_ns()) / 1e9;
  ShowProgress(absl::StrFormat(
      "recording: %.0f%s s, %d samples; Ctrl-C stops and reports", seconds,
      duration_ns ? absl::StrFormat(" of %g", static_cast<double>(*duration_ns) / 1e9) : "",
      session.source().samples_finished() + session.recorder().samples_finished()));
}

// What has been collected is kept when the run fails on its way.
absl::StatusOr<Recording> RecordOnce(const RecordArguments& arguments, const RecordOptions& options,
                                     const std::vector<Output>& outputs,
                                     const std::shared_ptr<Runs>& runs, bool& was_stopped) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Session> session, Session::Plan(arguments, options, runs));
  RETURN_IF_ERROR(
      session->Open(outputs.front().path.empty() && outputs.front().format != Format::kText));
  RETURN_IF_ERROR(
      ChooseValueFor(outputs, session->source().events(), session->metrics(), arguments.show.value)
          .status());
  RETURN_IF_ERROR(session->Start());
  absl::StatusOr<bool> has_ended;
  while (!(has_ended = session->RunUntil(MonotonicNs() + kProgressNs)).value_or(true))
    ShowRunning(*session);
  ShowProgress("finding names");
  const absl::StatusOr<int> status = session->Stop();
  was_stopped = session->was_stopped();
  std::vector<std::string> failures;
  for (const absl::Status& failure : {has_ended.status(), status.status()}) {
    if (!failure.ok()) failures.push_back(absl::StrCat("the run has failed: ", failure.message()));
  }
  ASSIGN_OR_RETURN(RawWindow window, session->recorder().Finish());
  Recording recording;
  recording.status = failures.empty() ? *status : 1;
  recording.profile = session->Name(std::move(window), failures);
  if (options.target.command) recording.profile.command_status = recording.status;
  if (!options.traced_functions.empty()) {
    recording.functions = session->source().ReadCalls(recording.profile);
    session->LogNew(recording.profile.warnings);
  }
  ShowProgress("");
  RETURN_IF_ERROR(CheckCounted(recording.profile, options.strict));
  return recording;
}

}  // namespace

absl::Status CheckCounted(const Profile& profile, bool strict) {
  if (std::none_of(profile.events.begin(), profile.events.end(), std::mem_fn(&Event::Counted))) {
    return Failure("no event counted, so nothing is written; see the warning above");
  }
  for (const Event& event : profile.events) {
    if (strict && !event.Counted())
      return Failure("--strict refuses a profile in which ", event.name, " did not count");
  }
  return absl::OkStatus();
}

std::string WarningOfOddRun(size_t earlier_runs, int status, int usual_status) {
  return absl::StrCat("run ", earlier_runs + 1, " of COMMAND ended with status ", status,
                      " and not ", usual_status, ", so it is left out and no more are made");
}

absl::StatusOr<Recording> MakeRecording(const RecordArguments& arguments,
                                        const RecordOptions& options,
                                        const std::vector<Output>& outputs) {
  const auto runs = std::make_shared<Runs>();
  bool was_stopped = false;
  ASSIGN_OR_RETURN(Recording all, RecordOnce(arguments, options, outputs, runs, was_stopped));
  if (arguments.repeats == 1) return all;
  Merger merger;
  LabelAsRun(1, all.profile);
  RETURN_IF_ERROR(merger.Add(all.profile));
  std::string why_fewer;
  for (uint32_t done = 1; done < arguments.repeats && !was_stopped && why_fewer.empty(); ++done) {
    absl::StatusOr<Recording> run = RecordOnce(arguments, options, outputs, runs, was_stopped);
    if (was_stopped) break;  // A run that was cut short would pull the mean down.
    if (!run.ok() || run->status != all.status) {
      why_fewer = run.ok() ? WarningOfOddRun(done, run->status, all.status)
                           : std::string(run.status().message());
      all.status = std::max(all.status, run.ok() ? run->status : 1);
    } else {
      LabelAsRun(done + 1, run->profile);
      RETURN_IF_ERROR(merger.Add(run->profile));
    }
  }
  all.profile = std::move(merger).Finish();
  if (!why_fewer.empty()) LogWarning(all.profile.warnings.emplace_back(why_fewer));
  return all;
}

}  // namespace pmuagent
