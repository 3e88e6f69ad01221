// Checks a recording's options against this host. Session calls it before anything is opened, and
// so does --check-config.
#pragma once

#include "agent/collect/perf/options.h"
#include "agent/collect/sources/host.h"
#include "agent/plan/events/evsel.h"

namespace pmuagent {

// Whether the target exists and the kernel allows the rates. It opens no event.
absl::Status CheckRun(const RecordedHost& host, const Plan& plan, const RecordOptions& options);
// Refuses what only BPF can do. `why_no_bpf` is OK if the user has asked to do without it.
absl::Status CheckRunWithoutBpf(const Plan& plan, const RecordOptions& options,
                                const absl::Status& why_no_bpf);

uint64_t DescriptorsFor(const Plan& plan, size_t cpus);

}  // namespace pmuagent
