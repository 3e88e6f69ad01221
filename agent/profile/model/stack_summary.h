// A thread and its stack in one line, as for both ends of a wait.
#pragma once

#include <string>

#include "agent/profile/model/profile.h"

namespace pmuagent {

// `worker: unlock < update < run`, which are the innermost frames of the most telling kind.
std::string SummaryOf(const Profile& profile, const std::string& comm, uint32_t stack,
                      bool with_inlined_calls = true);

}  // namespace pmuagent
