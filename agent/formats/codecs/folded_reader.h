// Reads folded stacks into a profile.
#pragma once

#include "agent/profile/model/reading.h"

namespace pmuagent {

// The text names no event, so it becomes `samples`. A line's first name is taken as the comm.
absl::StatusOr<LoadedProfile> ReadFolded(StringView text);

}  // namespace pmuagent
