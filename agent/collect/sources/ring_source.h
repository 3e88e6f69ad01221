// The source of samples for --no-bpf: the kernel writes each sample to a ring buffer with its
// registers and a copy of its stack, and the agent unwinds them all. The collecting thread empties
// the rings and keeps the books.
#pragma once

#include "agent/collect/perf/event_set.h"
#include "agent/collect/perf/ring_pacer.h"
#include "agent/collect/perf/sample_rings.h"
#include "agent/collect/perf/side_band.h"
#include "agent/collect/perf/thread_table.h"
#include "agent/collect/sources/host.h"
#include "agent/collect/sources/live_source.h"
#include "agent/collect/sources/ring_books.h"
#include "agent/collect/sources/sample_queue.h"

namespace pmuagent {

class RingSource : public LiveSource {
 public:
  // Opens the events, disabled. The run has passed CheckRunWithoutBpf. `why_no_bpf` is OK if the
  // user has asked for this source.
  static absl::StatusOr<std::unique_ptr<RingSource>> Open(const RecordedHost& host,
                                                          const Plan& plan,
                                                          const RecordOptions& options,
                                                          const absl::Status& why_no_bpf);

  std::vector<uint32_t> LiveProcesses() const override;
  absl::Status SetSlowdown(uint32_t slowdown) override;

  absl::Status Start(uint64_t timeline_start_ns) override;
  absl::Status Run(uint64_t until_ns, const std::vector<int>& stop_fds, SumSink& sink) override;
  void Stop() override;
  absl::StatusOr<WindowCounts> CloseWindow(SumSink& sink) override;

  std::vector<int> fds() const override { return {queue_.fd(), side_band_.fd()}; }
  bool ReadSamples(SampleSink& sink, uint64_t until_ns) override;
  std::vector<SideBandRecord> TakeRecords() override { return side_band_.TakeRecords(); }
  KernelNames NamesOfKernel(const std::vector<TransientKernelCode>& transient) const override;

 private:
  // A sample whose thread has yet to be named.
  struct Waiting {
    uint64_t time_ns;
    std::string message;
  };

  // Samples that are not unwound, to keep to the budget. The next one that is takes their counts.
  struct Skipped {
    uint32_t samples = 0;
    std::map<uint64_t, uint64_t> counts;  // By evsel id.
  };

  RingSource(const RecordedHost& host, const RecordOptions& options);
  absl::Status Accept(Plan plan, const absl::Status& why_no_bpf);
  absl::Status OpenEvents();
  void Drain();
  void Take(const WeighedSample& sample, std::vector<Waiting>& waiting);
  void NameAndQueue(std::string message);
  bool Skips(pa_sample& sample);
  void ApplyThreadRecords(uint64_t until_ns);
  uint64_t InitialStackPointer(const pa_task& task);

  const RecordedHost& host_;
  RecordOptions options_;
  SideBand side_band_;
  SampleRings rings_;
  EventSet events_;
  RingPacer pacer_;
  uint64_t reported_limit_drops_ = 0;
  ThreadTable threads_{&host_.proc};
  std::deque<ThreadRecord> thread_records_;
  std::set<uint32_t> first_processes_;  // For -i.
  RingBooks books_{options_, accepted_.groups};
  uint32_t slowdown_ = 1;
  std::map<std::pair<EvselId, int>, Skipped> skipped_;  // By event and CPU.
  SampleQueue queue_;
  absl::flat_hash_map<uint64_t, uint64_t> initial_stack_pointers_;  // By image, for the unwinder.
};

}  // namespace pmuagent
