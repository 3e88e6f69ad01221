// Files a finished sample in the open window's sums: under its time step, with its waker, or as the
// stack to which a live block or a later wait refers. It runs on the unwinder's thread.
#pragma once

#include <set>

#include "agent/collect/perf/options.h"
#include "agent/collect/window/raw_sums.h"
#include "pmuagent/allocations.h"

namespace pmuagent {

class SampleFiler {
 public:
  // One sample's part for one event, or BPF's sum of several.
  struct Part {
    const pa_task& task;
    const RawSums::RawStack& stack;
    uint32_t cpu;
    EvselId evsel;
    Weight weight;
    uint64_t time_ns;  // Of the first sample.
    uint32_t step;
    uint64_t name;  // A pa_sample_id.
    uint32_t access;
    uint64_t waker;
  };

  SampleFiler(const StackOptions& options, const std::vector<Event>& events);

  void set_start_ns(uint64_t start_ns) { start_ns_ = start_ns; }
  uint32_t StepAt(uint64_t time_ns) const { return pa_step_at(time_ns, start_ns_, step_ns_); }

  void Add(const Part& part, RawSums& sums) const;
  void AddLiveBlocks(const std::vector<pa_live_block>& blocks, RawSums& sums) const;

 private:
  void SpreadWait(const Part& part, Sample sum, RawSums& sums) const;

  const uint64_t step_ns_;
  uint64_t start_ns_ = 0;
  std::set<EvselId> waits_;
  std::optional<EvselId> allocated_;
};

}  // namespace pmuagent
