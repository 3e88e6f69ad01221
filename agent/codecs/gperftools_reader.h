// Reads the profiles of gperftools. report/loader calls it.
#pragma once

#include "agent/codecs/reading.h"

namespace pmuagent {

// What gperftools' CPU profiler writes on a 64-bit machine: stacks of addresses, then the maps.
bool IsGperftoolsProfile(StringView bytes);
absl::StatusOr<LoadedProfile> ReadGperftoolsProfile(StringView bytes);

}  // namespace pmuagent
