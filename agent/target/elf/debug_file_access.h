// Opens files that may hold a binary's debug information. This is the privileged half
// of the search: it decides what a parser may be given, and parses nothing. debug_files.h is the
// other.
#pragma once

#include <sys/stat.h>

#include <string>
#include <vector>

#include "agent/base/fd.h"
#include "agent/base/status.h"

namespace pmuagent {

inline constexpr char kDebugFolder[] = "/usr/lib/debug";
inline constexpr off_t kMaxDebugFileBytes = 1'000'000'000;

// Looks below the process's `root`, if there is one, and then below ours. `binary` is the status of
// the file that they are to describe.
std::vector<Fd> OpenDebugFileCandidates(const std::vector<std::string>& paths, const Fd* root,
                                        const struct stat& binary);

}  // namespace pmuagent
