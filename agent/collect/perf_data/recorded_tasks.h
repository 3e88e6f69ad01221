// Follows the processes and threads of a perf.data file through their records, which must come in
// the order of their times. The reader of perf.data owns it.
#pragma once

#include <memory>

#include "agent/collect/perf_data/record_ids.h"
#include "agent/collect/perf_data/recorded_files.h"
#include "agent/collect/perf_data/recorded_kernel.h"
#include "agent/profile/model/reading.h"

namespace pmuagent {

class RecordedTasks {
 public:
  // Each lookup in a process's mappings is at this time, which is after every record so far.
  static constexpr uint64_t kNow = UINT64_MAX;

  RecordedTasks(RecordedFiles& files, RecordedKernel& kernel) : files_(files), kernel_(kernel) {}

  // Takes any record but a sample, and ignores those that say nothing of tasks.
  absl::Status Apply(StringView record, LoadBudget& budget);
  Task TaskOf(const PerfSample& sample) const;
  const Process& ProcessOf(uint32_t pid) const;

 private:
  void Map(const SideBandRecord& mmap);
  void Fork(StringView record);
  void Replace(uint32_t pid, std::shared_ptr<Process> process);

  RecordedFiles& files_;
  RecordedKernel& kernel_;
  // A child shares its parent's until one of them maps something. It may be null.
  absl::flat_hash_map<uint32_t, std::shared_ptr<Process>> processes_;
  absl::flat_hash_map<uint32_t, std::string> comms_;  // By tid.
  absl::flat_hash_map<uint64_t, std::string> cgroups_;
  std::set<uint32_t> ended_;
  size_t mapping_count_ = 0;
  size_t copied_mappings_ = 0;
  size_t record_count_ = 0;
  uint64_t sequence_ = 0;  // It stands in for the time of a mapping, since some records have none.
};

}  // namespace pmuagent
