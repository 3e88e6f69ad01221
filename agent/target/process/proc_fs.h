// Reads what /proc says of a process. A ProcFs never changes, so any thread may use it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/fd.h"
#include "agent/base/status.h"

namespace pmuagent {

// A range of memory, as /proc/PID/maps or a side-band record describes it.
struct MappedRange {
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t offset = 0;
  dev_t device = 0;
  uint64_t inode = 0;
  std::string path;
  bool is_code = true;
  bool is_writable = true;  // Or not known.
  bool is_shared = false;
};

// From the text of /proc/PID/maps.
std::vector<MappedRange> ParseMappedRanges(StringView maps);
std::vector<MappedRange> ParseExecutableRanges(StringView maps);

// A proc file system whose pids are those of our pid namespace.
class ProcFs {
 public:
  explicit ProcFs(std::string root) : root_(std::move(root)) {}

  // /proc, or a private mount if /proc belongs to another namespace.
  static absl::StatusOr<ProcFs> OfThisNamespace();

  const std::string& root() const { return root_; }
  std::string Folder(uint32_t pid) const { return absl::StrCat(root_, "/", pid); }

  // The folder of a thread that still runs: the process's own is empty once its main thread exits.
  std::optional<std::string> LiveFolder(uint32_t pid) const;

  std::vector<uint32_t> Processes() const;
  std::vector<uint32_t> ThreadsOf(uint32_t pid) const;

  // The words after `name:` in a task's status file.
  std::vector<std::string> StatusField(uint32_t pid, StringView name) const;

  // The stack pointer with which the process began, or 0.
  uint64_t InitialStackPointer(uint32_t pid) const;

  // Their children and so on, except for this process, its ancestors and its own children.
  std::vector<uint32_t> DescendantsOf(const std::vector<uint32_t>& pids) const;

 private:
  std::string root_;
  std::shared_ptr<Fd> private_mount_;
};

}  // namespace pmuagent
