// Collects perf's side-band records: forks, execs and mmaps, from a `dummy` event on every online
// CPU. That event's clock also tells when its CPU has been offline. The unwinder's thread takes the
// records, and the collecting thread calls all else.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "agent/base/fd.h"
#include "agent/collect/perf/perf_ring.h"
#include "agent/collect/perf/side_band_records.h"
#include "agent/collect/perf/throttles.h"
#include "agent/plan/events/evsel.h"

namespace pmuagent {

class SideBand {
 public:
  // With `follows_data` it also reports mappings that hold no code.
  explicit SideBand(uint32_t ring_kib, bool follows_data = false);

  // Returns the online CPUs that were not being watched and now are.
  absl::StatusOr<CpuMap> WatchNewCpus();
  // For a source that needs the threads' records too, in the place of WatchNewCpus. It watches
  // these threads and perhaps their children, or all tasks if there are none.
  absl::Status WatchWithThreads(const std::vector<int>& threads, bool inherits);
  void Unwatch(int cpu);
  bool Watches(int cpu) const { return rings_.contains(cpu); }
  CpuMap cpus() const;
  CpuMap FindStalledCpus() const;

  // Becomes readable when a ring is a quarter full.
  int fd() const { return any_ring_.get(); }

  // Every record that was written before this call, in the order of their times.
  std::vector<SideBandRecord> TakeRecords();
  // These are in no order.
  std::vector<ThreadRecord> TakeThreadRecords();

  void WatchForThrottling(const ThrottleLog::Counter& counter, const Fd& event);
  std::map<ThrottleLog::Counter, ThrottleLog::Stops> TakeThrottles(uint64_t now_ns);

 private:
  struct Ring {
    PerfRing records;
    uint64_t latest_ns = 0;
  };

  void ReadRing(int cpu, Ring& ring);

  const bool follows_data_;
  const size_t ring_bytes_;
  bool keeps_thread_records_ = false;
  bool watches_all_tasks_ = true;
  Fd any_ring_;
  std::vector<Fd> events_of_threads_;
  std::mutex mutex_;  // The collecting thread alone changes `rings_`, so it reads that without.
  std::map<int, Ring> rings_;
  std::vector<SideBandRecord> pending_;
  std::vector<ThreadRecord> thread_records_;
  std::map<uint64_t, ThrottleLog::Counter> counters_by_kernel_id_;
  ThrottleLog throttles_{OverflowLimit::OfHost().tick_ns};
};

}  // namespace pmuagent
