// Names the addresses in a stored profile from the files on this machine.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "agent/profile/model/reading.h"
#include "agent/target/elf/binary.h"
#include "agent/target/symbols/binary_names.h"

namespace pmuagent {

// What has been found out for earlier profiles.
struct LocalNames {
  // By build id and inode, and then by offset.
  std::map<std::pair<std::string, uint64_t>, std::map<uint64_t, CodeName>> names;
  std::map<std::string, bool> answers;  // By path, whether its file system does.
  std::set<std::pair<std::string, std::string>> without_debug_file;  // Paths and build ids.
  size_t stalls = 0;
};

// Names the locations that were left as addresses. It warns if another tool's modules are not here.
void NameFromLocalFiles(LoadedProfile& loaded, const NamingOptions& options, LocalNames& known);

}  // namespace pmuagent
