// Tells BPF which processes and threads to profile, and reads back the children that it has added
// by itself. The collecting thread uses it.
#pragma once

#include <vector>

#include "agent/collect/kernel/bpf_object.h"

namespace pmuagent {

class TargetList {
 public:
  explicit TargetList(const BpfObject& bpf) : bpf_(bpf) {}

  void AddProcess(uint32_t pid) const { SetBit("listed_processes", pid); }
  void AddThread(uint32_t tid) const { SetBit("listed_threads", tid); }
  void AddProcessAtItsExec(uint32_t pid) const { bpf_.state().pid_awaiting_exec = pid; }
  void SetCgroup(uint64_t id) const { bpf_.state().target_cgroup = id; }
  std::vector<uint32_t> Processes() const;

 private:
  void SetBit(const char* array, uint32_t index) const;

  const BpfObject& bpf_;
};

}  // namespace pmuagent
