// Follows the file in which one process's JIT names its code: a jitdump file, or a perf map with
// lines of `START SIZE NAME`. The unwinder's thread keeps the names; the sandbox parses the file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "agent/target/process/proc_fs.h"
#include "agent/target/runtimes/perf_map/jit_symbols.h"
#include "agent/target/runtimes/perf_map/switches.h"
#include "agent/target/sandbox/target_reader.h"

namespace pmuagent {

// Takes whole lines, and skips those that are not well formed.
std::vector<JitCode> ParsePerfMap(StringView text);

// The file is the jit-PID.dump that the process has mapped, or else /tmp/perf-PID.map in its own
// root. The pid is the one that it has in its own namespace.
class PerfMap {
 public:
  // Notes what it takes to find the file later, when the process may be gone.
  PerfMap(const ProcFs& proc, TargetReader& reader, uint32_t pid);

  // Reads what has been added to the file. If the names outgrow `most_bytes` it gives up. It
  // reads at least one block, and no further one after `until_ns`.
  void Update(uint64_t now_ns, size_t most_bytes, uint64_t until_ns = UINT64_MAX);
  // Whether it has stopped for lack of time. What is not read yet may replace any name.
  bool is_behind() const { return behind_since_ns_.has_value(); }
  const JitSymbols& symbols() const { return symbols_; }
  bool HasEnded() const;
  bool has_file() const { return file_ != nullptr; }
  // Null unless we know how the process could be made to write the file.
  const PerfMapSwitch* perf_map_switch() const { return place_.perf_map_switch; }

  // Drops all names, since what is not read may replace any of them.
  void GiveUp();
  // It stays so until TryAgain is called, or the file is replaced or shrinks.
  bool gave_up() const { return needed_bytes_ != 0; }
  // What the names took when it gave up.
  size_t needed_bytes() const { return needed_bytes_; }
  void TryAgain() { needed_bytes_ = 0; }

  struct Place {
    SharedFd root;
    std::string path;
    std::string jitdump_name;
    uid_t owner = 0;
    uint64_t started_ns = 0;  // Of the process, on the wall clock.
    const PerfMapSwitch* perf_map_switch = nullptr;
  };

  // How far the file has been read.
  struct Progress {
    uint64_t read_bytes = 0;
    std::string fingerprint;  // The two ends of that part.

    auto Members() { return std::tie(read_bytes, fingerprint); }
  };

 private:
  void LookForJitdump();
  Blocker process() const { return {Blocker::kProcess, pid_}; }

  const ProcFs& proc_;
  TargetReader& reader_;
  const uint32_t pid_;
  Place place_;
  SharedFd file_;
  uint64_t modified_ns_ = 0;
  Progress progress_;
  JitSymbols symbols_;
  uint64_t file_bytes_ = 0;
  size_t needed_bytes_ = 0;
  std::optional<uint64_t> behind_since_ns_;
  bool is_jitdump_ = false;
  uint64_t looks_without_file_ = 0;
};

}  // namespace pmuagent
