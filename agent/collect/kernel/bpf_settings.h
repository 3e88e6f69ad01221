// Works out the constants and the sizes of the maps that BPF is loaded with. It runs once, before
// recording starts.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "agent/collect/perf/options.h"
#include "agent/plan/events/evsel.h"
#include "pmuagent/settings.h"

namespace pmuagent {

// What a run needs beyond what its options say.
struct BpfNeeds {
  pa_settings settings{};  // The number of evsels, the cgroup, and those for hooks.
  uint64_t samples_per_second = 0;
  uint32_t cpu_count = 0;          // 0 for all that this host can have.
  std::set<std::string> programs;  // Of those that are loaded only on demand.
  bool every_program = false;
};

// Before the cgroup and the hooks have added theirs.
BpfNeeds NeedsOf(const std::vector<Group>& groups, const Sampling& usual);

// What the BPF programs are loaded with, the sizes of their maps included.
absl::StatusOr<pa_settings> SettingsFor(const RecordOptions& options, const BpfNeeds& needs,
                                        uint32_t cpu_count);

}  // namespace pmuagent
