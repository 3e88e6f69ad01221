// Takes our breakpoints out of the copy that a process has made of its own code, while BPF holds
// the thread as bpf/moved_code.h explains. Only one thread at a time may use this.
#pragma once

#include <set>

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
  // Repairs each process that BPF holds, and lets it go on.
  void RepairWaitingProcesses();
  // For the end of the run, after which nothing would save a process that hits a copied breakpoint.
  void RepairIdleCopies(const std::vector<uint32_t>& pids);

  const std::set<uint32_t>& repaired() const { return repaired_; }

 private:
  void Repair(const pa_code_mover& mover);
  void WaitUntilStopped(uint32_t pid) const;

  const ProcFs& proc_;
  const BpfObject& bpf_;
  TargetReader& reader_;
  CopiedBreakpoints breakpoints_;
  std::set<uint32_t> repaired_;
};

}  // namespace pmuagent
