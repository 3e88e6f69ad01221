#pragma once

#include <functional>

#include "agent/collect/sampler.h"
#include "agent/process/proc_fs.h"

namespace pmuagent {

// Begins the waits of the target's threads that are off the CPU now. For those that had begun
// already, it gives what has passed of them, with a copy of the stack that the agent has read.
absl::Status VisitOpenWaits(Sampler& sampler, const ProcFs& proc,
                            const std::function<void(const pa_sample&, const StackCopy&)>& visit);

}  // namespace pmuagent
