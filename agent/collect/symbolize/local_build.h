// Finds on this machine the binary that a stored profile names, if it is the very build that ran.
// It runs on the main thread.
#pragma once

#include <optional>

#include "agent/target/elf/binary.h"
#include "agent/target/elf/naming_options.h"
#include "agent/target/symbols/code_name.h"

namespace pmuagent {

// The file at `path` or in perf's build-id cache, if it has that build id. With no build id, the
// file at `path` if it has that inode.
std::optional<Binary> OpenLocalBuild(const std::string& path, const std::string& build_id,
                                     uint64_t inode = 0);

// A name for each offset. DWARF is read in the sandbox.
std::vector<CodeName> NameOffsets(const Binary& binary, const std::vector<uint64_t>& offsets,
                                  const NamingOptions& options);

// Where `perf record` keeps copies of the binaries that it has seen.
std::string PerfBuildIdCache();

}  // namespace pmuagent
