// Turns a sample from perf's ring buffer into the message that BPF would have sent, had it known
// none of the process's files. It runs on the collecting thread.
#pragma once

#include <string>

#include "agent/collect/perf/sample_rings.h"

namespace pmuagent {

// Of the task it has only the ids.
std::string MessageOfCopiedSample(const WeighedSample& sample);

}  // namespace pmuagent
