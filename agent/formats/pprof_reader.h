#pragma once

#include <cstdint>
#include <optional>

#include "agent/formats/reading.h"

namespace pmuagent {

// Ours or anyone's, not gzipped.
absl::StatusOr<LoadedProfile> ReadPprof(StringView bytes);

}  // namespace pmuagent
