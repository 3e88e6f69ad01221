#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/collect/counter_set.h"
#include "agent/collect/hooks.h"
#include "agent/collect/miss_finisher.h"
#include "agent/collect/negotiation.h"
#include "agent/collect/raw_profile.h"
#include "agent/profile/calls.h"
#include "agent/symbols/jit_names.h"
#include "agent/symbols/python_codes.h"

namespace pmuagent {

// One recording: Open, Start, Run as often as needed, then Finish.
class Recorder {
 public:
  // `machine` must outlive the recorder. The run has passed CheckRun.
  static absl::StatusOr<std::unique_ptr<Recorder>> Open(const Machine& machine, const Plan& plan,
                                                        const RecordOptions& options);

  // What will count, and what had to change for that.
  const std::vector<Event>& events() const { return agreement_.events; }
  const std::vector<std::string>& warnings() const { return agreement_.warnings; }

  // The process becomes the target at its exec of `program`.
  void ExpectCommand(uint32_t pid, const std::string& program);
  // Loads a file's unwind rules ahead of its first sample.
  void Preload(const std::string& path) { finisher_->Preload(path); }
  // The target's processes that have not ended, if it is given by pid or as a command.
  std::vector<uint32_t> LiveProcesses() const;

  absl::Status Start();
  // Collects until that time, or until one of `fds` is readable.
  absl::Status Run(uint64_t until_ns, const std::vector<int>& fds);
  // The profile since the start or the last cut. The counters go on.
  absl::StatusOr<Profile> CutWindow();
  // Samples that many times less often than was asked.
  absl::Status SetSlowdown(uint32_t slowdown);
  absl::Status Stop();
  Profile Finish();
  std::vector<TracedFunction> ReadCalls(Profile& finished) const;

  uint64_t started_ns() const { return started_ns_; }
  uint64_t bpf_ns() const { return sampler_->BusyNs(); }
  uint64_t samples() const { return sampler_->Counts().samples_finished_in_kernel + misses_; }

 private:
  Recorder(const Machine& machine, const RecordOptions& options, ProcFs proc);
  absl::Status Agree(const Plan& plan);
  absl::Status LoadAndOpen();
  absl::Status ReadMessages();
  void FinishSample(const pa_sample& sample, const StackCopy& copy);
  absl::Status TakeOpenWaits(bool counts);
  absl::Status Drain();
  void BeginWindow();
  void FollowTargetCgroup();
  absl::Status KeepHouse();
  absl::Status TakeEverything();
  AgentCounts TakeAgentCounts();

  const Machine& machine_;
  RecordOptions options_;
  Agreement agreement_;
  ProcFs proc_;
  ProcessTable processes_;
  Cgroups cgroups_;
  SideBand side_band_;
  std::unique_ptr<Sampler> sampler_;
  std::optional<MissFinisher> finisher_;
  std::optional<CounterSet> counters_;
  Hooks hooks_{machine_, proc_, agreement_.groups, options_};
  JitNames jit_{proc_};
  PythonCodes python_;

  RawProfile raw_;
  uint64_t misses_ = 0;
  bool target_cgroup_was_gone_ = false;  // In this window.

  uint64_t started_ns_ = 0;
  uint64_t window_start_ns_ = 0;
  uint64_t window_end_ns_ = 0;
  uint64_t wall_offset_ns_ = 0;
  Host host_;
  AgentCounts reported_counts_;
  uint64_t reported_waits_without_room_ = 0;
  uint64_t next_rotation_ns_ = 0;
  uint64_t next_housekeeping_ns_ = 0;
};

}  // namespace pmuagent
