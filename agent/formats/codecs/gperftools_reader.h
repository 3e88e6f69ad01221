// Reads the profiles of gperftools.
#pragma once

#include "agent/profile/model/reading.h"

namespace pmuagent {

// What gperftools' CPU profiler writes: stacks of addresses, and then the process's mappings.
bool IsGperftoolsProfile(StringView bytes);
absl::StatusOr<LoadedProfile> ReadGperftoolsProfile(StringView bytes);

}  // namespace pmuagent
