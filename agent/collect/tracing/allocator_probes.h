// Finds the allocators that the target's processes use, and gives their probes to UserProbes.
#pragma once

#include <atomic>
#include <set>

#include "agent/collect/tracing/user_probes.h"
#include "pmuagent/allocations.h"

namespace pmuagent {

class AllocatorProbes {
 public:
  // Both must outlive this.
  AllocatorProbes(const ProcFs& proc, UserProbes& probes) : proc_(proc), probes_(probes) {}

  // Probes the files that COMMAND is likely to use, before its exec.
  absl::Status ProbeFilesOfCommand(const std::vector<std::string>& command);
  // Probes the allocators that a process has mapped and that have no probes yet.
  absl::Status ProbeMappings(uint32_t pid);
  // An allocator that is found from now on has been in use without probes.
  void NoteStart() { has_started_ = true; }
  // What the user should know, once the probes have been stopped.
  std::vector<std::string> Warnings(const pa_state& state) const;

 private:
  absl::Status ProbeFile(const TargetFile& file);

  const ProcFs& proc_;
  UserProbes& probes_;
  std::set<std::tuple<dev_t, uint64_t, std::string>> mappings_;  // Those that have been looked at.
  std::set<std::pair<dev_t, ino_t>> files_;
  std::atomic<bool> has_started_ = false;
  std::set<std::string> found_late_;
};

// The blocks that have not been freed. It warns if their sum is uncertain.
std::vector<pa_live_block> ReadLiveBlocks(const BpfObject& bpf, std::vector<std::string>& warnings);

}  // namespace pmuagent
