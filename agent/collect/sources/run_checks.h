// Checks a recording's options against this host.
#pragma once

#include "agent/collect/perf/options.h"
#include "agent/collect/sources/host.h"
#include "agent/plan/events/evsel.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

// Whether the target exists and the kernel allows the rates. It opens no event.
absl::Status CheckRun(const RecordedHost& host, const Plan& plan, const RecordOptions& options);
// Refuses what only BPF can do. `why_no_bpf` is OK if the user has asked to do without it.
absl::Status CheckRunWithoutBpf(const Plan& plan, const RecordOptions& options,
                                const absl::Status& why_no_bpf);

// Fails if no event has counted, or with `strict` if any has not.
absl::Status CheckCounted(const Profile& profile, bool strict);

uint64_t DescriptorsFor(const Plan& plan, size_t cpus);

}  // namespace pmuagent
