// Says what a generic event counts on a given PMU. The names are the same everywhere and the
// meanings are not: `cache-misses` is the last level on Intel, L2 on AMD and L1 on Arm.
#pragma once

#include <cstdint>
#include <string>

#include "agent/plan/events/pmu.h"

namespace pmuagent {

// Empty for any other event, and where the name already says all that we know.
std::string DescribeGenericEvent(const Pmu& pmu, uint32_t type, uint64_t config);

}  // namespace pmuagent
