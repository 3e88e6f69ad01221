// Takes our breakpoints out of the copy that a process has made of its own code. BPF has stopped
// the process, as bpf/moved_code.h explains. Only one thread at a time may use this.
#pragma once

#include <map>
#include <set>

#include "agent/kernel/bpf_object.h"
#include "agent/process/target_file.h"

namespace pmuagent {

// A page of a file as it is on the disk, and where in it the probes are.
struct ProbedPage {
  std::string bytes;
  std::set<size_t> probes;
};

class CodeRepair {
 public:
  CodeRepair(const ProcFs& proc, const BpfObject& bpf, TargetReader& reader)
      : proc_(proc), bpf_(bpf), reader_(reader) {}

  // This comes before the probe is put in.
  absl::Status NoteProbe(const TargetFile& file, uint64_t offset);
  // Repairs each process that BPF has stopped, and lets it go on.
  void RepairStoppedProcesses();

  const std::set<uint32_t>& repaired() const { return repaired_; }

 private:
  void WaitUntilStopped(uint32_t pid) const;

  const ProcFs& proc_;
  const BpfObject& bpf_;
  TargetReader& reader_;
  std::map<std::tuple<dev_t, ino_t, uint64_t>, ProbedPage> pages_;
  std::set<uint32_t> repaired_;
};

}  // namespace pmuagent
