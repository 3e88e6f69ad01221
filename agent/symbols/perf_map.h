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
  struct Symbol {
    uint64_t start;
    std::string name;
    uint64_t changed_in;  // The round in which it took the place of other code, or 0.
  };

  // Takes whole lines.
  void Parse(StringView text, uint64_t round);
  const Symbol* Find(uint64_t address) const;
  size_t memory_bytes() const { return memory_bytes_; }

 private:
  std::map<uint64_t, Symbol> by_end_;
  size_t memory_bytes_ = 0;
};

// A process's /tmp/perf-PID.map, in its own root and under its own pid.
class PerfMap {
 public:
  // Notes what it takes to find the file later, when the process may be gone.
  PerfMap(const ProcFs& proc, uint32_t pid);

  // Reads what has been added to the file. If the names outgrow `most_bytes` all are dropped, since
  // what is not read may have replaced any of them.
  void Update(uint64_t round, size_t most_bytes);
  const JitSymbols& symbols() const { return symbols_; }
  bool HasEnded(const ProcFs& proc) const;
  bool gave_up() const { return gave_up_; }

 private:
  void Open();
  std::string Fingerprint() const;

  const uint32_t pid_;
  Fd root_;
  std::string path_;
  uid_t owner_ = 0;
  uint64_t started_ns_ = 0;  // On the wall clock.
  Fd file_;
  uint64_t read_bytes_ = 0;
  std::string fingerprint_;
  JitSymbols symbols_;
  bool gave_up_ = false;
};

}  // namespace pmuagent
