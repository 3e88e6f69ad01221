// A source of samples from this host, as the commands see it: BpfSource, or RingSource where there
// is no BPF. The collecting thread calls it.
#pragma once

#include "agent/collect/perf/negotiation.h"
#include "agent/collect/sources/sample_source.h"
#include "agent/profile/model/calls.h"

namespace pmuagent {

class LiveSource : public SampleSource {
 public:
  // What will count, and what had to change for that.
  const std::vector<Event>& events() const { return accepted_.events; }
  const std::vector<std::string>& warnings() const { return accepted_.warnings; }
  uint64_t started_ns() const { return started_ns_; }

  // The target's processes that have not ended, if it is given by pid or as a command.
  virtual std::vector<uint32_t> LiveProcesses() const = 0;
  // Samples that many times less often than was asked.
  virtual absl::Status SetSlowdown(uint32_t slowdown) = 0;

  virtual bool uses_bpf() const { return false; }
  virtual uint64_t bpf_ns() const { return 0; }
  virtual uint64_t samples_finished() const { return 0; }
  virtual std::vector<std::string> probed_files() const { return {}; }
  virtual std::vector<TracedFunction> ReadCalls(Profile& /*finished*/) const { return {}; }

 protected:
  void NoteStart() { window_start_ns_ = started_ns_ = MonotonicNs(); }
  // Ends the open window now, or where the run has stopped. The events have no counts yet.
  WindowCounts EndWindow();

  AcceptedPlan accepted_;
  Host description_;
  uint64_t stopped_ns_ = 0;

 private:
  uint64_t started_ns_ = 0;
  uint64_t window_start_ns_ = 0;
  uint64_t wall_offset_ns_ = 0;
};

}  // namespace pmuagent
