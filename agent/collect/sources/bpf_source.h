// The usual source of samples: perf events on this host, with BPF programs that unwind and add up
// in the kernel. Its Run is the collecting thread's loop, which sets the counters' periods, rotates
// groups, follows CPU hotplug, and drains the sums. It never opens a target's file once it has
// started.
#pragma once

#include <memory>
#include <optional>

#include "agent/collect/kernel/counter_table.h"
#include "agent/collect/kernel/message_ring.h"
#include "agent/collect/kernel/target_list.h"
#include "agent/collect/perf/counter_set.h"
#include "agent/collect/sources/host.h"
#include "agent/collect/sources/live_source.h"
#include "agent/collect/tracing/hooks.h"

namespace pmuagent {

class BpfSource : public LiveSource {
 public:
  // Loads the programs and opens the events, disabled. The run has passed CheckRun. IsLackOfBpf
  // tells whether a failure is that of this host or user to use BPF.
  static absl::StatusOr<std::unique_ptr<BpfSource>> Open(const RecordedHost& host, const Plan& plan,
                                                         const RecordOptions& options,
                                                         Sandbox& sandbox);

  std::vector<uint32_t> LiveProcesses() const override;
  absl::Status SetSlowdown(uint32_t slowdown) override;

  bool uses_bpf() const override { return true; }
  uint64_t bpf_ns() const override { return SumOverCpus(&pa_scratch_status::busy_ns); }
  uint64_t samples_finished() const override {
    return SumOverCpus(&pa_scratch_status::finished_in_kernel);
  }
  std::vector<std::string> probed_files() const override { return hooks_.probed_files(); }
  std::vector<TracedFunction> ReadCalls(Profile& finished) const override;

  absl::Status Start(uint64_t timeline_start_ns) override;
  absl::Status Run(uint64_t until_ns, const std::vector<int>& stop_fds, SumSink& sink) override;
  void Stop() override;
  bool follows_waits() const override { return bpf_->settings().follows_waits != 0; }
  absl::StatusOr<WindowCounts> CloseWindow(SumSink& sink) override;

  std::vector<int> fds() const override { return {messages_->fd(), side_band_.fd()}; }
  bool ReadSamples(SampleSink& sink, uint64_t until_ns) override;
  absl::Status ReadOpenWaits(SampleSink& sink, TargetReader& reader) override;
  std::vector<SideBandRecord> TakeRecords() override { return side_band_.TakeRecords(); }
  const UnwindTables* unwind_tables() const override { return unwind_tables_.get(); }
  KernelNames NamesOfKernel(const std::vector<TransientKernelCode>& transient) const override;

 private:
  BpfSource(const RecordedHost& host, const RecordOptions& options);
  TargetList targets() const { return TargetList(*bpf_); }
  absl::Status Accept(const Plan& plan);
  absl::Status LoadAndOpen(Sandbox& sandbox);
  absl::Status DoPeriodicWork(SumSink& sink);
  absl::Status KeepClocksWithinLimit();
  absl::Status Drain(SumSink& sink);
  void FollowTargetCgroup();
  uint64_t SumOverCpus(__u64 pa_scratch_status::*count) const;
  AgentCounts TakeAgentCounts();

  const RecordedHost& host_;
  RecordOptions options_;
  SideBand side_band_;
  std::unique_ptr<BpfObject> bpf_;
  std::unique_ptr<MessageRing> messages_;
  std::unique_ptr<MessageRing> alarms_;
  std::unique_ptr<UnwindTables> unwind_tables_;
  std::unique_ptr<CounterTable> counter_table_;
  std::unique_ptr<CounterSet> counters_;
  Hooks hooks_{host_.machine, host_.proc, accepted_.groups, options_};

  uint64_t next_rotation_ns_ = 0;
  uint64_t next_periodic_work_ns_ = 0;
  bool target_cgroup_was_gone_ = false;  // In this window.
  AgentCounts reported_counts_;
  uint64_t reported_waits_without_room_ = 0;
};

}  // namespace pmuagent
