// Applies a source's side-band records to the table of processes, so that a sample can be matched
// with what was mapped at its time. Only the unwinder's thread uses it.
#pragma once

#include "agent/collect/sources/sample_source.h"
#include "agent/target/process/cgroups.h"
#include "agent/target/process/process_table.h"

namespace pmuagent {

class ProcessTracker {
 public:
  ProcessTracker(const ProcFs& proc, Cgroups& cgroups, SampleSource& source, TargetReader& reader,
                 bool follows_data)
      : follows_data_(follows_data),
        proc_(proc),
        cgroups_(cgroups),
        source_(source),
        reader_(reader) {}

  // Applies every record that was written before this call.
  void CatchUp();
  ProcessTable& processes() { return processes_; }

  // Null if nothing is known to have been there. It asks /proc about mappings older than the
  // records.
  MappedFile* FindMapping(Process& process, uint64_t address, uint64_t time_ns);
  void LearnOlderMappings(Process& process);
  // What /proc shows of the process now, if it still runs the same program.
  std::vector<MappedRange> CurrentMappings(const Process& process);

  // The processes that have mapped a file that is named like a runtime.
  std::set<uint32_t> TakeRuntimeLoaders() { return std::exchange(runtime_loaders_, {}); }
  uint64_t TakeLosses() { return std::exchange(losses_, 0); }
  std::vector<TransientKernelCode> TakeKernelCode() { return std::exchange(kernel_code_, {}); }

 private:
  void Apply(const SideBandRecord& record);

  const bool follows_data_;
  const ProcFs& proc_;
  Cgroups& cgroups_;
  SampleSource& source_;
  TargetReader& reader_;
  ProcessTable processes_;
  std::vector<TransientKernelCode> kernel_code_;
  std::set<uint32_t> runtime_loaders_;
  uint64_t losses_ = 0;
};

}  // namespace pmuagent
