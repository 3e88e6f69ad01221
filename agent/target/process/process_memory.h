// Reads a live process's memory. A read may block, so use it inside TargetReader::Open or in the
// sandbox.
#pragma once

#include <cstdint>
#include <string>

#include "agent/base/files.h"
#include "agent/base/page_cache.h"
#include "agent/target/process/proc_fs.h"
#include "agent/target/sandbox/target_reader.h"

namespace pmuagent {

// Invalid if the process has gone. The descriptor can only read.
Fd OpenMemory(const ProcFs& proc, uint32_t pid);

// Opens it on the reader's helper thread.
Fd OpenMemory(TargetReader& reader, const ProcFs& proc, uint32_t pid);

// Runs a job in the sandbox, with the process's memory as its file.
template <typename Reply, typename Request>
absl::StatusOr<Reply> ParseMemory(TargetReader& reader, const Fd& memory, uint32_t pid,
                                  Reply (*job)(ParserContext&, const Request&),
                                  const Request& request) {
  if (!memory.valid()) return absl::UnavailableError("its memory cannot be read");
  return reader.Parse(job, request, {Blocker::kProcess, pid}, &memory);
}

// It keeps the pages that it has read, so it suits one look at a process.
class ProcessMemory {
 public:
  explicit ProcessMemory(Fd file) : file_(std::move(file)) {}
  ProcessMemory(const ProcFs& proc, uint32_t pid) : file_(OpenMemory(proc, pid)) {}

  // Fewer bytes where the memory ends or cannot be read.
  std::string Read(uint64_t address, size_t count);
  // Zeroes if it cannot be read.
  template <typename T = uint64_t>
  T At(uint64_t address) {
    return pages_.At<T>(file_, address);
  }
  // These two do not use the pages that it has kept.
  std::string ReadNow(uint64_t address, size_t count) const {
    return ReadAt(file_, address, count);
  }
  template <typename T = uint64_t>
  T AtNow(uint64_t address) {
    return ByteReader(ReadNow(address, sizeof(T))).Read<T>();
  }
  // A terminated string, cut off after `most_bytes`.
  std::string CString(uint64_t address, size_t most_bytes = 256);
  void ForgetPages() { pages_ = EmptyCache(); }

 private:
  // A runtime's objects are small and scattered.
  static PageCache EmptyCache() { return {1024, 1024}; }

  Fd file_;
  PageCache pages_ = EmptyCache();
};

}  // namespace pmuagent
