// Reads perf.data, a file or a pipe, compressed or not. Its samples fill a window as a recording's
// do, and the symbolizer makes a profile of that. User frames get their names when it is loaded.
#pragma once

#include "agent/base/fd.h"
#include "agent/profile/model/reading.h"

namespace pmuagent {

bool IsPerfData(StringView start);

// `start` has already been read from `file`. A file that is cut short or damaged gives what it has,
// with a warning. With a `step_ns` the profile has a timeline.
absl::StatusOr<LoadedProfile> ReadPerfData(const Fd& file, std::string start, uint64_t step_ns);

}  // namespace pmuagent
