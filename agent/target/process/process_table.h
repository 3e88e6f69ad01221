// Remembers the processes of a recording through forks and execs. One thread uses it.
#pragma once

#include <cstdint>
#include <list>

#include <absl/container/node_hash_map.h>

#include "agent/target/process/address_space.h"
#include "agent/target/process/proc_fs.h"

namespace pmuagent {

// One program under one pid: a fork or an exec begins another.
struct Process {
  uint32_t pid = 0;
  uint32_t parent = 0;  // 0 if we did not see the fork.
  uint64_t began_ns = 0;
  bool began_with_fork = false;
  bool superseded = false;       // /proc no longer shows this one.
  uint64_t look_for_end_ns = 0;  // When /proc is next asked whether it has ended.
  uint64_t found_gone_ns = 0;
  bool has_older_mappings = true;  // That no record has told us of.
  bool interpreter_was_sought = false;
  uint64_t copied_code_sought_ns = 0;
  AddressSpace space;       // Its code.
  AddressSpace data_space;  // Its other mappings, which are followed only for --data.

  void FillGaps(const std::vector<MappedRange>& ranges) {
    for (const MappedRange& range : ranges) (range.is_code ? space : data_space).FillGaps({range});
  }
};

// Which file was mapped where, at any recent moment. Events must come in the order of their times.
class ProcessTable {
 public:
  void OnFork(uint32_t parent, uint32_t child, uint64_t time_ns);
  void OnExec(uint32_t pid, uint64_t time_ns);
  void OnMmap(uint32_t pid, const MappedRange& range, uint64_t time_ns);
  void OnMainThreadExit(uint32_t pid);

  // Records were lost after this time, so nothing known about any process holds beyond it.
  void OnLoss(uint64_t time_ns);

  Process& Find(uint32_t pid, uint64_t time_ns);

  // No sample from before this time is left to ask. `proc` tells which processes have ended.
  void ForgetBefore(uint64_t time_ns, const ProcFs& proc);
  void Forget(uint32_t pid) { histories_.erase(pid); }
  size_t size() const { return histories_.size(); }

 private:
  Process& Begin(uint32_t pid, uint64_t time_ns);

  absl::node_hash_map<uint32_t, std::list<Process>> histories_;  // Oldest first.
};

}  // namespace pmuagent
