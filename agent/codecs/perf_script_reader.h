// Reads the text that `perf script` prints, also as it is after pasting or mailing.
#pragma once

#include "agent/codecs/reading.h"

namespace pmuagent {

bool IsPerfScript(StringView text);

// A sample weighs its period, or 1 if the text has none. A `step_ns` of 0 asks for no timeline.
absl::StatusOr<LoadedProfile> ReadPerfScript(StringView text, uint64_t step_ns);

}  // namespace pmuagent
