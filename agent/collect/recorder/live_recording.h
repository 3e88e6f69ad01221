// Sets up the stages of a recording of this host, in the order that they need: the sandbox, the
// source with its counters, and the recorder. Session, `doctor` and `selftest` each make one, on
// the main thread and before there is another.
#pragma once

#include "agent/collect/recorder/recorder.h"
#include "agent/collect/sources/live_source.h"

namespace pmuagent {

struct LiveRecording {
  // The counters are opened disabled. `host` must outlive the recording. Where BPF cannot be used,
  // it takes perf's ring buffers, and the source's first warning says so. Once there are threads,
  // it needs an earlier recording's `sandbox`.
  static absl::StatusOr<LiveRecording> Open(RecordedHost& host, const Plan& plan,
                                            const RecordOptions& options,
                                            std::shared_ptr<Sandbox> sandbox = nullptr);

  std::shared_ptr<Sandbox> sandbox;
  std::unique_ptr<LiveSource> source;
  std::unique_ptr<Recorder> recorder;
};

}  // namespace pmuagent
