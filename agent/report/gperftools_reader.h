#pragma once

#include "agent/formats/reading.h"

namespace pmuagent {

// What gperftools' CPU profiler writes on a 64-bit machine: stacks of addresses, then the maps.
bool IsGperftoolsProfile(StringView bytes);
absl::StatusOr<LoadedProfile> ReadGperftoolsProfile(StringView bytes);

}  // namespace pmuagent
