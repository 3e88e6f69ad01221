// Reads a pprof file into a profile. report/loader calls it on the main thread, and the daemon on
// the pusher's thread.
#pragma once

#include <cstdint>
#include <optional>

#include "agent/codecs/reading.h"

namespace pmuagent {

// Ours or anyone's, not gzipped.
absl::StatusOr<LoadedProfile> ReadPprof(StringView bytes);

}  // namespace pmuagent
