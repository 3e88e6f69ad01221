// Keeps a process alive that copies or rewrites its probed code, by taking our breakpoints out
// while BPF holds the thread, as bpf/moved_code.h explains. Any thread may call it.
#pragma once

#include <mutex>
#include <set>

#include "agent/collect/kernel/bpf_object.h"
#include "agent/collect/tracing/copied_breakpoints.h"
#include "agent/target/process/proc_fs.h"
#include "agent/target/process/target_file.h"
#include "pmuagent/probes.h"

namespace pmuagent {

class CodeRepair {
 public:
  CodeRepair(const ProcFs& proc, const BpfObject& bpf) : proc_(proc), bpf_(bpf) {}

  // This comes before the probes are put in.
  absl::Status NoteProbes(TargetReader& reader, const TargetFile& file,
                          const std::vector<uint64_t>& offsets);
  // Returns whether a breakpoint has gone from a copy.
  bool RepairCopy(TargetReader& reader, const pa_hold& hold);
  void RepairHook(TargetReader& reader, const pa_hold& hold,
                  const std::vector<uint64_t>& registers);
  // For processes that have lost their probes. Once the run has ended, nothing would save one that
  // hits a copied breakpoint.
  void RepairIdleCopies(TargetReader& reader, const std::set<uint32_t>& pids);
  // Whether its code is writable, or differs from the file, where a probe would go. The kernel
  // would run the file's instruction there, and then go on in the middle of the process's own.
  bool HasRewritten(TargetReader& reader, uint32_t pid);
  bool HasProbesIn(TargetReader& reader, const pa_hold& hold);

  // The processes whose copies have been repaired since the last call.
  std::set<uint32_t> TakeCopiers();

 private:
  // Returns what `work` says of the process's memory, or false if reading it has stalled.
  bool Visit(TargetReader& reader, uint32_t pid, const auto& work);
  bool VisitCopies(TargetReader& reader, uint32_t pid, const auto& repair);

  const ProcFs& proc_;
  const BpfObject& bpf_;
  std::mutex mutex_;  // For those below.
  CopiedBreakpoints breakpoints_;
  std::set<uint32_t> copiers_;
};

}  // namespace pmuagent
