// Takes our breakpoints out of the copy that a process has made of its own code, while BPF holds
// the thread as bpf/moved_code.h explains. It has threads of its own, and one other thread at a
// time may call it.
#pragma once

#include <list>
#include <mutex>
#include <set>

#include "agent/base/task_thread.h"
#include "agent/kernel/bpf_object.h"
#include "agent/process/target_file.h"
#include "agent/tracing/copied_breakpoints.h"
#include "pmuagent/probes.h"

namespace pmuagent {

class CodeRepair {
 public:
  CodeRepair(const ProcFs& proc, const BpfObject& bpf, TargetReader& reader)
      : proc_(proc), bpf_(bpf), reader_(reader) {}

  // This comes before the probes are put in.
  absl::Status NoteProbes(const TargetFile& file, const std::vector<uint64_t>& offsets);
  // From now on it repairs each process that BPF holds, and lets it go on.
  void Start(Sandbox& sandbox);
  // For the end of the run, after which nothing would save a process that hits a copied breakpoint.
  void RepairIdleCopies(const std::vector<uint32_t>& pids);
  // This comes once BPF can hold no more. Returns the processes that have been repaired.
  std::set<uint32_t> Stop();

 private:
  void RepairWaitingProcesses(TargetReader& reader);
  void Repair(TargetReader& reader, const pa_code_mover& mover);
  void WaitUntilStopped(uint32_t pid) const;

  const ProcFs& proc_;
  const BpfObject& bpf_;
  TargetReader& reader_;
  std::mutex mutex_;  // For the two below.
  CopiedBreakpoints breakpoints_;
  std::set<uint32_t> repaired_;
  std::list<TaskThread> threads_;
};

}  // namespace pmuagent
