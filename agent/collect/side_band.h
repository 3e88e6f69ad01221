#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "agent/base/fd.h"
#include "agent/base/shared_memory.h"
#include "agent/collect/side_band_records.h"
#include "agent/events/evsel.h"
#include "agent/process/cgroups.h"
#include "agent/process/process_table.h"
#include "agent/symbols/kernel_names.h"

namespace pmuagent {

// A `dummy` event on every online CPU, whose records keep the process table up to date. Its clock
// also tells when the CPU has been offline.
class SideBand {
 public:
  SideBand(ProcessTable& processes, Cgroups& cgroups, uint32_t ring_kib);

  // Returns the online CPUs that were not being watched and now are.
  absl::StatusOr<CpuMap> WatchNewCpus();
  void Unwatch(int cpu);
  bool Watches(int cpu) const { return rings_.contains(cpu); }
  CpuMap cpus() const;
  CpuMap FindStalledCpus() const;

  // Each becomes readable when its ring is a quarter full.
  std::vector<int> fds() const;

  // Applies every record that was written before this call.
  void CatchUp();

  void WatchForThrottling(int cpu, EvselId id, const Fd& event);
  uint64_t TakeThrottlesOf(EvselId id) { return std::exchange(throttles_[id], 0); }
  uint64_t losses() const { return losses_; }
  std::vector<TransientKernelCode> TakeKernelCode() { return std::exchange(kernel_code_, {}); }

 private:
  struct Ring {
    Fd event;
    SharedMemory memory;
    uint64_t latest_ns = 0;
  };

  void ReadRing(Ring& ring);
  void Apply(const SideBandRecord& record);

  ProcessTable& processes_;
  Cgroups& cgroups_;
  const size_t ring_bytes_;
  std::map<int, Ring> rings_;
  std::vector<SideBandRecord> pending_;
  std::map<uint64_t, EvselId> evsels_by_kernel_id_;
  std::map<EvselId, uint64_t> throttles_;
  std::vector<TransientKernelCode> kernel_code_;
  uint64_t losses_ = 0;
};

}  // namespace pmuagent
