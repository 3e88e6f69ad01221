#include "agent/cli/recording.h"

#include <absl/strings/str_format.h>

#include "agent/base/log.h"
#include "agent/cli/session.h"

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

absl::StatusOr<Recording> MakeRecording(const RecordArguments& arguments,
                                        const RecordOptions& options,
                                        const std::vector<Output>& outputs) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Session> session, Session::Plan(arguments, options));
  RETURN_IF_ERROR(
      session->Open(outputs.front().path.empty() && outputs.front().format != Format::kText));
  RETURN_IF_ERROR(
      ChooseValueFor(outputs, session->source().events(), session->metrics(), arguments.show.value)
          .status());
  RETURN_IF_ERROR(session->Start());
  for (;;) {
    ASSIGN_OR_RETURN(const bool has_ended, session->RunUntil(MonotonicNs() + kProgressNs));
    if (has_ended) break;
    ShowRunning(*session);
  }
  ShowProgress("finding names");
  Recording recording;
  ASSIGN_OR_RETURN(recording.status, session->Stop());
  ASSIGN_OR_RETURN(RawWindow window, session->recorder().Finish());
  recording.profile = session->Name(std::move(window));
  if (!options.traced_functions.empty()) {
    recording.functions = session->source().ReadCalls(recording.profile);
    session->LogNew(recording.profile.warnings);
  }
  ShowProgress("");
  RETURN_IF_ERROR(CheckCounted(recording.profile, options.strict));
  return recording;
}

}  // namespace pmuagent
