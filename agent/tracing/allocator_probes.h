// Puts the probes of --allocations into the target's processes, and into no other. A uprobe of one
// process does not pass to its children, so a thread of its own watches for new processes and for
// allocators that are loaded later. BpfSource starts and stops it.
#pragma once

#include <future>
#include <map>
#include <set>

#include "agent/base/task_thread.h"
#include "agent/events/machine.h"
#include "agent/kernel/bpf_object.h"
#include "agent/tracing/allocator_places.h"
#include "pmuagent/allocations.h"

namespace pmuagent {

class AllocatorProbes {
 public:
  // All of them must outlive this.
  AllocatorProbes(const Machine& machine, const ProcFs& proc, const BpfObject& bpf,
                  Sandbox& sandbox)
      : machine_(machine), proc_(proc), bpf_(bpf), reader_(sandbox) {}

  // Probes the processes that run, and the files that COMMAND is likely to use, before its exec.
  absl::Status Start(const Target& target);
  // Removes the probes, and returns what the user should know.
  std::vector<std::string> Stop();

 private:
  using FileId = std::pair<dev_t, ino_t>;
  struct ProbedProcess {
    std::set<std::string> mappings;  // Those that have been looked at.
    std::set<FileId> files;
    std::vector<Fd> links;
    std::set<int> threads;         // Those that its probes belong to.
    bool has_lost_probes = false;  // A thread ended while they were being attached.
  };

  uint64_t Watch();
  void ForgetProbesOfEndedThread(ProbedProcess& process);
  void Remove(ProbedProcess& process);
  // Returns whether it has put in new probes.
  absl::StatusOr<bool> ProbeMappings(uint32_t pid);
  absl::StatusOr<bool> ProbeFile(uint32_t pid, const TargetFile& file);

  const Machine& machine_;
  const ProcFs& proc_;
  const BpfObject& bpf_;
  TargetReader reader_;
  std::map<FileId, std::vector<AllocatorPlace>> places_;
  std::map<uint32_t, ProbedProcess> processes_;
  std::set<uint32_t> probed_in_time_;
  std::vector<std::future<void>> removals_;
  bool has_left_out_any_ = false;
  absl::Status failure_;
  std::optional<TaskThread> watcher_;  // It comes last, so that it ends before what it uses.
};

// The sampled blocks that have not been freed. It warns if their sum is uncertain.
std::vector<pa_live_block> ReadLiveBlocks(const BpfObject& bpf, std::vector<std::string>& warnings);

}  // namespace pmuagent
