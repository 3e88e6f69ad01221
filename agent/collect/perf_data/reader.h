// Reads perf.data into a profile: a file or a pipe, compressed or not. Its user frames get their
// names later, from the binaries of this machine.
#pragma once

#include "agent/base/fd.h"
#include "agent/profile/model/reading.h"

namespace pmuagent {

bool IsPerfData(StringView start);

// `start` has already been read from `file`. A file that is cut short or damaged gives what it has,
// with a warning. With a `step_ns` the profile has a timeline.
absl::StatusOr<LoadedProfile> ReadPerfData(const Fd& file, std::string start, uint64_t step_ns);

}  // namespace pmuagent
