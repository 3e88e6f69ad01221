// Knows files that people take for profiles which we can read, so that the error can name them.
#pragma once

#include "agent/base/status.h"

namespace pmuagent {

// Fails with the format's name and what to do instead, if the bytes are of such a format.
absl::Status RefuseOtherFormat(StringView bytes);

}  // namespace pmuagent
