// Finds out which JIT a process has, and tells BPF. It also steps over that JIT's frames in the
// stacks that the agent finishes. Only the unwinder's thread uses it.
#pragma once

#include <deque>

#include "agent/collect/stacks/runtime_binaries.h"
#include "agent/target/runtimes/runtime_set.h"
#include "pmuagent/runtimes_in_agent.h"

namespace pmuagent {

class Jits {
 public:
  // `tables` is null for a source that does not unwind by itself.
  Jits(const ProcFs& proc, TargetReader& reader, ProcessTracker& tracker, RuleLoader& loader,
       const RuntimeSet& runtimes, const UnwindTables* tables)
      : proc_(proc),
        reader_(reader),
        tracker_(tracker),
        loader_(loader),
        runtimes_(runtimes),
        tables_(tables) {}

  // Tells BPF of the process's JIT before its first sample, which then need not be a miss.
  void Preload(Process& process);

  // A JitWalker for the stack of this sample.
  std::optional<JitWalk> Walk(Process& process, const pa_sample& sample, const StackCopy& copy,
                              uint64_t frame, const pa_registers& registers, uint32_t frame_count);
  // The frame of the sample's precise address, or 0 if it is in no JIT's code.
  uint64_t PreciseFrame(Process& process, const pa_sample& sample, const StackCopy& copy);

  // Has BPF ask again about the processes that have just mapped what may be a JIT.
  void ForgetChanged();

 private:
  struct Known {
    uint32_t pid = 0;
    uint64_t first_attempt_ns = 0;
    uint64_t last_attempt_ns = 0;
    std::optional<pa_runtime_layout> layout;  // Its kind is 0 for a process without a JIT.
  };

  // Null unless the process has a JIT that we can read.
  const pa_runtime_layout* LayoutOf(Process& process, const pa_sample& sample);
  std::vector<pa_jit_range> RangesOf(const Process& process) const;
  absl::StatusOr<pa_runtime_layout> ReadLayout(Process& process);

  const ProcFs& proc_;
  TargetReader& reader_;
  ProcessTracker& tracker_;
  RuleLoader& loader_;
  const RuntimeSet& runtimes_;
  const UnwindTables* tables_;
  absl::flat_hash_map<uint64_t, Known> known_;  // By pa_task::image.
  std::deque<uint64_t> oldest_first_;
};

}  // namespace pmuagent
