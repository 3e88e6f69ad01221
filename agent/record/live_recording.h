// Sets up the stages of a recording of this host, in the order that they need: the sandbox, BPF
// with its counters, and the recorder. Session, `doctor` and `selftest` each make one, on the main
// thread and before there is another.
#pragma once

#include "agent/record/bpf_source.h"
#include "agent/record/recorder.h"

namespace pmuagent {

struct LiveRecording {
  // The counters are opened disabled. `host` must outlive the recording.
  static absl::StatusOr<LiveRecording> Open(RecordedHost& host, const Plan& plan,
                                            const RecordOptions& options) {
    LiveRecording live;
    ASSIGN_OR_RETURN(live.sandbox, Sandbox::Start());
    ASSIGN_OR_RETURN(live.source, BpfSource::Open(host, plan, options, *live.sandbox));
    live.recorder = std::make_unique<Recorder>(host, *live.source, *live.sandbox, options,
                                               live.source->events());
    return live;
  }

  std::unique_ptr<Sandbox> sandbox;
  std::unique_ptr<BpfSource> source;
  std::unique_ptr<Recorder> recorder;
};

}  // namespace pmuagent
