#pragma once

#include "agent/collect/options.h"
#include "agent/events/evsel.h"
#include "agent/events/machine.h"
#include "agent/process/proc_fs.h"

namespace pmuagent {

// Whether what was asked for can be had, before anything opens.

absl::Status CheckTarget(const Machine& machine, const ProcFs& proc, const RecordOptions& options);
absl::Status CheckRates(const Plan& plan, const Sampling& usual);
uint64_t DescriptorsFor(const Plan& plan, size_t cpus);

}  // namespace pmuagent
