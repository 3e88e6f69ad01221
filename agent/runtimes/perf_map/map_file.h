// Follows one process's perf map, in which a JIT names its code in lines of `START SIZE NAME`. The
// unwinder's thread keeps the names; the text is parsed in the sandbox.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "agent/process/proc_fs.h"
#include "agent/sandbox/target_reader.h"

namespace pmuagent {

struct PerfMapLine {
  uint64_t start = 0;
  uint64_t size = 0;
  std::string name;

  auto Members() { return std::tie(start, size, name); }
};

// Takes whole lines, and skips those that are not well formed.
std::vector<PerfMapLine> ParsePerfMap(StringView text);

class JitSymbols {
 public:
  struct Symbol {
    uint64_t start;
    std::string name;
    uint64_t replaced_other_ns;  // When it was found in the place of other code, or 0.
  };

  // It replaces whatever it overlaps.
  void Add(PerfMapLine line, uint64_t now_ns);
  const Symbol* Find(uint64_t address) const;
  size_t memory_bytes() const { return memory_bytes_; }

 private:
  std::map<uint64_t, Symbol> by_end_;
  size_t memory_bytes_ = 0;
};

// The file is /tmp/perf-PID.map, in the process's own root and under its own pid.
class PerfMap {
 public:
  // Notes what it takes to find the file later, when the process may be gone.
  PerfMap(const ProcFs& proc, TargetReader& reader, uint32_t pid);

  // Reads what has been added to the file. If the names outgrow `most_bytes` all are dropped, since
  // what is not read may have replaced any of them.
  void Update(uint64_t now_ns, size_t most_bytes);
  const JitSymbols& symbols() const { return symbols_; }
  bool HasEnded() const;
  bool gave_up() const { return gave_up_; }

  struct Place {
    SharedFd root;
    std::string path;
    uid_t owner = 0;
    uint64_t started_ns = 0;  // Of the process, on the wall clock.
  };

  // How far the file has been read.
  struct Progress {
    uint64_t read_bytes = 0;
    std::string fingerprint;  // The two ends of that part.

    auto Members() { return std::tie(read_bytes, fingerprint); }
  };

 private:
  Blocker process() const { return {Blocker::kProcess, pid_}; }

  const ProcFs& proc_;
  TargetReader& reader_;
  const uint32_t pid_;
  Place place_;
  SharedFd file_;
  uint64_t modified_ns_ = 0;
  Progress progress_;
  JitSymbols symbols_;
  bool gave_up_ = false;
};

}  // namespace pmuagent
