// Keeps the name of each thread and tells a process's programs apart, since perf's samples have
// only ids. One thread applies the records, in order.
#pragma once

#include <deque>

#include <absl/container/flat_hash_map.h>

#include "agent/collect/perf/side_band_records.h"
#include "pmuagent/samples.h"

namespace pmuagent {

class ThreadTable {
 public:
  // A thread that no record has named is looked up in `proc`, or else has an empty name.
  explicit ThreadTable(const ProcFs* proc = nullptr) : proc_(proc) {}

  // For a process that is older than the records.
  void Learn(uint32_t pid);
  void Apply(const ThreadRecord& record);
  // Fills in the name and the image.
  pa_task Describe(uint32_t pid, uint32_t tid);
  // Some of them may have ended.
  std::vector<uint32_t> Processes() const;
  size_t size() const { return threads_.size(); }

 private:
  struct Thread {
    uint32_t pid = 0;
    uint64_t image = 0;  // Only a process's main thread has one.
    uint64_t exited_ns = 0;
    std::string comm;
  };

  Thread& Find(uint32_t pid, uint32_t tid);
  void ForgetExitedBefore(uint64_t time_ns);

  const ProcFs* proc_;
  absl::flat_hash_map<uint32_t, Thread> threads_;
  std::deque<std::pair<uint64_t, uint32_t>> exits_;  // Their times and thread ids.
  uint64_t last_image_ = 0;
};

}  // namespace pmuagent
