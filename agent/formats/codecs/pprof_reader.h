// Reads a pprof file into a profile. Any thread may call it.
#pragma once

#include <cstdint>
#include <optional>

#include "agent/profile/model/reading.h"

namespace pmuagent {

// Ours or anyone's, not gzipped.
absl::StatusOr<LoadedProfile> ReadPprof(StringView bytes);
// What a server has merged of ours. It may have no sample types at all.
absl::StatusOr<LoadedProfile> ReadPprofOfServer(StringView bytes);

}  // namespace pmuagent
