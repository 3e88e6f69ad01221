// Parses perf's records of mmaps, forks and execs, which perf calls side-band records.
#pragma once

#include <cstdint>
#include <optional>

#include "agent/base/status.h"
#include "agent/target/process/proc_fs.h"

namespace pmuagent {

// What a record of a perf ring says. Each is written with PERF_SAMPLE_TID | PERF_SAMPLE_TIME.
struct SideBandRecord {
  enum Kind { kMmap, kExec, kFork, kMainThreadExit, kLoss, kKernelCode, kCgroup };

  Kind kind = kLoss;
  uint64_t time_ns = 0;
  uint32_t pid = 0;
  uint32_t parent = 0;
  uint64_t id = 0;       // Of the cgroup.
  MappedRange range;     // Its path is also the name of kernel code or of a cgroup.
  std::string build_id;  // Of a mapped file, if the record has it in place of the inode.
};

// What such a record says of one thread.
struct ThreadRecord {
  enum Kind { kFork, kExec, kRename, kExit };

  Kind kind = kExit;
  uint64_t time_ns = 0;
  uint32_t pid = 0;
  uint32_t tid = 0;
  uint32_t parent_pid = 0;
  uint32_t parent_tid = 0;
  std::string comm;
};

// These give nothing for a record that is of no use to us. `bytes` starts with its header.
std::optional<SideBandRecord> ParseSideBandRecord(StringView bytes);
std::optional<ThreadRecord> ParseThreadRecord(StringView bytes);

}  // namespace pmuagent
