// Reads the text that `perf script` prints, also as it is after pasting or mailing.
#pragma once

#include "agent/profile/model/reading.h"

namespace pmuagent {

bool IsPerfScript(StringView text);
// Whether it has lines such as `55d0c0de main`, though it may lack the samples' own.
bool HasFramesOfPerfScript(StringView text);

// A sample weighs its period, or 1 if the text has none. A `step_ns` of 0 asks for no timeline.
absl::StatusOr<LoadedProfile> ReadPerfScript(StringView text, uint64_t step_ns);

}  // namespace pmuagent
