// Finds and opens the very file behind a process's mapping, also after the process has ended or the
// file has been replaced. These calls may block, so FileTable makes them through a TargetReader.
#pragma once

#include <sys/stat.h>

#include <string>
#include <vector>

#include "agent/target/process/address_space.h"
#include "agent/target/sandbox/target_reader.h"

namespace pmuagent {

struct OpenedFile {
  std::string path;
  SharedFd file;  // Null if it was not found.
  struct stat status {};
  SharedFd root;
  std::pair<uint64_t, uint64_t> root_id;  // Its mount and inode.
};

// `lineage` is the pid of the process and then those of its ancestors, whose root it most likely
// had. `is_current` says that /proc still shows this program under the pid.
OpenedFile OpenMappedFile(const ProcFs& proc, const std::vector<uint32_t>& lineage, bool is_current,
                          const MappedFile& mapped);

// A file that is known by its path in our own root.
OpenedFile OpenOwnFile(const std::string& path);

// Whether one of a file's times is before the mmap. It is taken to be if the mmap was not seen.
bool IsBeforeMapping(const timespec& time, const MappedFile& mapped);

bool IsAnonymous(StringView path);

// Every 64-bit process has the same vDSO as we do. Invalid if there is none.
Fd OpenOwnVdso();

// The mapping's path, without what /proc adds for a deleted file.
std::string PathOf(const MappedRange& range);

// What /proc shows under the pid now; nothing if that has stalled.
std::vector<MappedRange> ReadMappings(TargetReader& reader, const ProcFs& proc, uint32_t pid);

}  // namespace pmuagent
