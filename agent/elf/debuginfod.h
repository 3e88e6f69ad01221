// Fetches debug files by build id from the servers in $DEBUGINFOD_URLS. They are kept in the cache
// that gdb and perf use too. The caller checks that a file has the build id that it asked for.
#pragma once

#include <string>
#include <vector>

#include "agent/base/fd.h"
#include "agent/base/status.h"

namespace pmuagent {

// Why DownloadDebugFile cannot work here, if it cannot.
absl::Status CheckDebuginfod();

// Gives one file or none.
std::vector<Fd> DownloadDebugFile(const std::string& build_id);

}  // namespace pmuagent
