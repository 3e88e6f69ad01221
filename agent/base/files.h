// Reads, opens and lists files. These calls can block, so a target's files are opened only through
// a TargetReader. Any thread may call them.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/fd.h"
#include "agent/base/status.h"

namespace pmuagent {

// The whole of a file that the kernel or the user provides.
std::optional<std::string> ReadFile(const std::string& path);

// From where the descriptor stands to its end, or a little past `most_bytes`.
std::optional<std::string> ReadUpTo(const Fd& file, size_t most_bytes);

// A one-value file of /sys or /proc, without the white space around the value.
std::optional<std::string> ReadValue(const std::string& path);

// The names in a directory, sorted; none if it cannot be read.
std::vector<std::string> ListDirectory(const std::string& path);

// Up to `count` bytes from `offset`: fewer where the file ends or cannot be read.
std::string ReadAt(const Fd& file, uint64_t offset, size_t count);

// A terminated string, cut off at 4 KiB.
std::string ReadCStringAt(const Fd& file, uint64_t offset);

std::optional<std::string> ReadLink(const std::string& path);

// All zeroes if the descriptor is not valid.
struct stat StatusOf(const Fd& file);

bool WriteAll(int fd, StringView content);

// Returns the index of the first descriptor that is readable, or their number if the time has
// passed.
size_t WaitUntilReadable(const std::vector<int>& fds, uint64_t most_ns);

// Whether so few descriptors are left that they should be kept for the agent's own use.
bool AreDescriptorsShort();

// A file that exists only in memory.
Fd MemoryFile(StringView content);

// Opens a path that an untrusted process may control, if it is a regular file. Devices and FIFOs
// are never opened, since that alone can block or have effects.
Fd OpenRegularFile(const std::string& path);

// Likewise, but `..` and symbolic links resolve as they would for a process whose root is `root`.
Fd OpenRegularFileInRoot(const Fd& root, const std::string& path, int extra_flags = 0);

// A file system that is mounted nowhere and lives as long as the descriptor does.
absl::StatusOr<Fd> MountPrivately(const char* type, bool is_writable = false);

}  // namespace pmuagent
