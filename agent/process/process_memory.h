// Reads a live process's memory. A read may block, so use it inside TargetReader::Open.
#pragma once

#include <cstdint>
#include <string>

#include <absl/container/flat_hash_map.h>

#include "agent/process/proc_fs.h"

namespace pmuagent {

// It keeps the pages that it has read, so it suits one look at a process.
class ProcessMemory {
 public:
  ProcessMemory(const ProcFs& proc, uint32_t pid);

  // Fewer bytes where the memory ends or cannot be read.
  std::string Read(uint64_t address, size_t count);

 private:
  Fd file_;
  absl::flat_hash_map<uint64_t, std::string> pages_;
};

}  // namespace pmuagent
