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
Fd DownloadExecutable(const std::string& build_id);

// For the daemon. From now on DownloadDebugFile gives only what is in this folder already, and a
// thread fetches the rest. The files that have gone unused for longest make room for new ones.
void FetchDebugFilesInBackground(const std::string& folder, uint64_t most_bytes);
// How many files that thread has fetched.
uint64_t DebugFilesFetched();

}  // namespace pmuagent
