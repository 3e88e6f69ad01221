// Gathers a source's sums and samples into the open window, and closes it into a RawWindow. This is
// the work of the unwinder's thread, which alone calls it. That thread reads targets' files, so it
// can be held up for the seconds that it takes to give up on one; the collecting thread waits for
// it only as the run starts and stops.
#pragma once

#include <atomic>

#include "agent/collect/perf/options.h"
#include "agent/collect/recorder/sample_filer.h"
#include "agent/collect/sources/host.h"
#include "agent/collect/stacks/interpreters.h"
#include "agent/collect/stacks/stack_finisher.h"
#include "agent/collect/window/raw_window.h"
#include "agent/target/runtimes/runtime_set.h"

namespace pmuagent {

// By CPU and evsel id.
using DroppedSums = std::map<std::pair<uint32_t, EvselId>, Weight>;

class WindowBuilder : private SampleSink {
 public:
  WindowBuilder(RecordedHost& host, SampleSource& source, Sandbox& sandbox,
                const RecordOptions& options, const std::vector<Event>& events);

  RuleLoader& loader() { return loader_; }
  void PreloadRuntimes(const std::vector<uint32_t>& pids);

  void NoteStart(uint64_t start_ns) { filer_.set_start_ns(start_ns); }
  void AddSums(const DrainedSums& drained);
  // Finishes some of the samples that wait. Returns how many nanoseconds the thread may sleep.
  uint64_t ReadSamples();
  absl::Status AddOpenWaits() { return source_.ReadOpenWaits(*this, reader_); }

  // `dropped` are the sums that never reached this thread.
  absl::StatusOr<RawWindow> Close(WindowCounts counts, const DroppedSums& dropped);

  void EndParser() { reader_.EndParser(); }

  // Any thread may call these.
  bool wants_sums_soon() const { return wants_sums_soon_; }
  uint64_t samples_finished() const { return samples_finished_; }
  uint64_t most_bytes() const { return most_bytes_; }

 private:
  void AddSample(const pa_sample& sample, const StackCopy& copy) override;
  void AddOpenWait(const pa_sample& sample, const StackCopy& copy) override;
  void AddInterpretedFrames(pa_sample& sample) override;
  void AddRuntimeMessage(uint64_t kind, StringView message) override;

  // Returns its number in the open window, or kNoContext if the sample has no data address.
  uint32_t AddAccess(uint32_t pid, uint64_t data, uint64_t offsets, uint64_t time_ns);
  RawSums NewSums() const;
  void AddWhatFramesReferTo(RawWindow& window);
  void AddCgroupPaths(RawWindow& window);
  void ForgetUnused(const RawWindow& closed, uint64_t end_ns);

  RecordedHost& host_;
  SampleSource& source_;
  Sandbox& sandbox_;
  const bool has_many_windows_;
  const bool keeps_cgroups_;
  const bool keeps_data_;
  const size_t event_count_;
  const uint64_t step_ns_;
  SampleFiler filer_;
  const uint64_t most_bytes_;
  TargetReader reader_;
  ProcessTracker tracker_;
  RuleLoader loader_;
  RuntimeSet runtimes_;
  Jits jits_;
  StackFinisher finisher_;
  Interpreters interpreters_;
  RawSums sums_;
  uint64_t next_cleanup_ns_ = 0;
  uint64_t next_retry_ns_ = 0;
  uint64_t forgot_ns_ = 0;
  uint64_t reported_samples_ = 0;
  uint64_t reported_stalls_ = 0;
  std::atomic<bool> wants_sums_soon_;
  std::atomic<uint64_t> samples_finished_ = 0;
};

}  // namespace pmuagent
