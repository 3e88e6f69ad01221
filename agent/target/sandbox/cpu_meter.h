// Adds up the CPU time of the sandbox's processes, for the daemon's budget and metrics. Sandbox
// tells it of each process. Any thread may call it, and no call waits for a process.
#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "agent/base/clock.h"

namespace pmuagent {

class CpuMeter {
 public:
  // A process's clock can be read until it is reaped, and then reads 0.
  void Watch(clockid_t clock) {
    const std::lock_guard lock(mutex_);
    clocks_.push_back(clock);
  }

  // `ns` is what all the processes that have been reaped so far have used.
  void SetReaped(uint64_t ns) {
    const std::lock_guard lock(mutex_);
    reaped_ns_ = ns;
    std::erase_if(clocks_, [](clockid_t clock) { return ReadClockNs(clock) == 0; });
  }

  uint64_t Read() {
    const std::lock_guard lock(mutex_);
    uint64_t sum_ns = reaped_ns_;
    for (const clockid_t clock : clocks_) sum_ns += ReadClockNs(clock);
    // The sum dips between the reaping of a process and the news of it.
    return total_ns_ = std::max(total_ns_, sum_ns);
  }

 private:
  std::mutex mutex_;
  std::vector<clockid_t> clocks_;
  uint64_t reaped_ns_ = 0;
  uint64_t total_ns_ = 0;
};

}  // namespace pmuagent
