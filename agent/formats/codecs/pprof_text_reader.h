// Reads pprof's text profiles: heap, contention, threads and Go's counts of goroutines. Go writes
// them for `?debug=1`, and gperftools for its heap profiler.
#pragma once

#include "agent/profile/model/reading.h"

namespace pmuagent {

bool IsPprofText(StringView text);
absl::StatusOr<LoadedProfile> ReadPprofText(StringView text);

}  // namespace pmuagent
