#pragma once

#include "agent/collect/options.h"
#include "agent/events/evsel.h"
#include "agent/events/machine.h"

namespace pmuagent {

// Whether the target exists and the kernel allows the rates. It opens no event.
absl::Status CheckRun(const Machine& machine, const Plan& plan, const RecordOptions& options);
uint64_t DescriptorsFor(const Plan& plan, size_t cpus);

}  // namespace pmuagent
