#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "agent/base/fd.h"
#include "agent/base/status.h"
#include "agent/process/proc_fs.h"

namespace pmuagent {

// The lines `START SIZE NAME` in which a JIT names its code. A later line replaces what it
// overlaps.
class JitSymbols {
 public:
  // Takes whole lines.
  void Parse(StringView text);
  const std::string* Find(uint64_t address) const;

 private:
  struct Symbol {
    uint64_t start;
    std::string name;
  };
  std::map<uint64_t, Symbol> by_end_;
};

// A process's /tmp/perf-PID.map, in its own root and under its own pid.
class PerfMap {
 public:
  // Notes what it takes to find the file later, when the process may be gone.
  PerfMap(const ProcFs& proc, uint32_t pid);

  // Reads what has been added to the file, and takes that from `budget_bytes`.
  void Update(uint64_t& budget_bytes);
  const std::string* Find(uint64_t address) const { return symbols_.Find(address); }

 private:
  void Open();

  Fd root_;
  std::string path_;
  uid_t owner_ = 0;
  uint64_t started_ns_ = 0;  // On the wall clock.
  Fd file_;
  uint64_t read_bytes_ = 0;
  JitSymbols symbols_;
};

}  // namespace pmuagent
