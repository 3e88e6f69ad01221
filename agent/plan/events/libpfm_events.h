// Looks up the names that CPU vendors give their events, in libpfm4's tables. They serve where the
// vendors' own tables are missing or lack a name. It runs on the main thread.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/plan/events/machine.h"

namespace pmuagent {

struct LibpfmEncoding {
  const Pmu* pmu = nullptr;
  uint64_t config = 0;
  uint64_t config1 = 0;
};

// `mem_load_retired.l3_miss`, or libpfm4's `skl::MEM_LOAD_RETIRED:L3_MISS`, on each PMU of the
// machine that has it. A table for another CPU model is never used.
std::vector<LibpfmEncoding> EncodeWithLibpfm(const Machine& machine, const std::string& name);

// In perf's style: `event.umask`, lower case.
std::vector<std::string> ListLibpfmEvents(const Machine& machine);

}  // namespace pmuagent
