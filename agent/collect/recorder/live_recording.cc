#include "agent/collect/recorder/live_recording.h"

#include "agent/collect/sources/bpf_source.h"
#include "agent/collect/sources/ring_source.h"
#include "agent/collect/sources/run_checks.h"

namespace pmuagent {
namespace {

absl::StatusOr<std::unique_ptr<LiveSource>> OpenSource(const RecordedHost& host, const Plan& plan,
                                                       const RecordOptions& options,
                                                       Sandbox& sandbox) {
  absl::Status why_no_bpf;
  if (!options.no_bpf) {
    auto source = BpfSource::Open(host, plan, options, sandbox);
    if (!IsLackOfBpf(source.status()) || options.needs_bpf) return source;
    why_no_bpf = source.status();
  }
  RETURN_IF_ERROR(CheckRunWithoutBpf(plan, options, why_no_bpf));
  return RingSource::Open(host, plan, options, why_no_bpf);
}

}  // namespace

absl::StatusOr<LiveRecording> LiveRecording::Open(RecordedHost& host, const Plan& plan,
                                                  const RecordOptions& options,
                                                  std::shared_ptr<Sandbox> sandbox) {
  LiveRecording live{std::move(sandbox)};
  if (!live.sandbox) {
    ASSIGN_OR_RETURN(live.sandbox, Sandbox::Start());
  }
  ASSIGN_OR_RETURN(live.source, OpenSource(host, plan, options, *live.sandbox));
  live.recorder =
      std::make_unique<Recorder>(host, *live.source, *live.sandbox, options, live.source->events());
  return live;
}

}  // namespace pmuagent
