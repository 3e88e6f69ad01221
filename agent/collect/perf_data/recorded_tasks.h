// Applies a perf.data file's records to the tables of processes and threads that a recording has
// too, within limits. The records must come in the order of their times.
#pragma once

#include "agent/collect/perf/thread_table.h"
#include "agent/collect/perf_data/record_ids.h"
#include "agent/collect/perf_data/recorded_files.h"
#include "agent/collect/perf_data/recorded_kernel.h"
#include "agent/collect/window/raw_window.h"
#include "agent/profile/model/reading.h"

namespace pmuagent {

class RecordedTasks {
 public:
  // Each lookup in a process's mappings is at this time, which is after every record so far.
  static constexpr uint64_t kNow = UINT64_MAX;

  RecordedTasks(RecordedFiles& files, RecordedKernel& kernel, RawWindow& window)
      : files_(files), kernel_(kernel), window_(window) {}

  // Takes any record but a sample, and ignores those that say nothing of tasks.
  absl::Status Apply(StringView record, LoadBudget& budget);
  pa_task TaskOf(const PerfSample& sample);
  Process& ProcessOf(uint32_t pid) { return processes_.Find(pid, kNow); }

 private:
  void ApplyToProcess(const SideBandRecord& record);
  void Map(const SideBandRecord& mmap);
  size_t MappingsOf(uint32_t pid);
  void Forget(uint32_t pid);

  RecordedFiles& files_;
  RecordedKernel& kernel_;
  RawWindow& window_;
  ProcessTable processes_;
  ThreadTable threads_;
  std::set<uint32_t> ended_;
  size_t mapping_count_ = 0;
  size_t copied_mappings_ = 0;
  uint64_t record_count_ = 0;  // It stands in for a record's time, since some have none.
};

}  // namespace pmuagent
