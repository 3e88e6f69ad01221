// Keeps the calling thread on one CPU for as long as it lives.
#pragma once

#include <sched.h>

#include <vector>

namespace pmuagent {

class CpuBinding {
 public:
  explicit CpuBinding(int cpu) : allowed_(kSets) {
    std::vector<cpu_set_t> only(kSets);
    CPU_SET_S(cpu, kBytes, only.data());
    is_bound_ = sched_getaffinity(0, kBytes, allowed_.data()) == 0 &&
                sched_setaffinity(0, kBytes, only.data()) == 0;
  }
  CpuBinding(const CpuBinding&) = delete;
  CpuBinding& operator=(const CpuBinding&) = delete;
  ~CpuBinding() {
    if (is_bound_) sched_setaffinity(0, kBytes, allowed_.data());
  }

  // It is not if the thread may not run there.
  bool is_bound() const { return is_bound_; }

 private:
  static constexpr size_t kSets = 8;  // The kernel allows 8,192 CPUs at most.
  static constexpr size_t kBytes = kSets * sizeof(cpu_set_t);

  std::vector<cpu_set_t> allowed_;
  bool is_bound_ = false;
};

}  // namespace pmuagent
