// Finds the files on this machine that a stored profile was taken of, by their build ids. The
// loader and the annotation call it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "agent/codecs/reading.h"
#include "agent/elf/binary.h"
#include "agent/symbols/binary_names.h"

namespace pmuagent {

// The file at `path`, if it has the module's build id; or, where that is empty, that inode.
std::optional<Binary> OpenIfSameBuild(const std::string& path, const Module& module,
                                      uint64_t inode = 0);

// Names the locations that another tool left as addresses, and warns of the modules that it cannot.
void NameFromLocalFiles(LoadedProfile& loaded, const NamingOptions& options);

std::vector<Call> PrintableCalls(const CodeName& name);

}  // namespace pmuagent
