// Describes the core PMUs that a kind of CPU usually has in sysfs. Machine uses them where it has
// no PMU to read: for `--cpu-id`, and in a virtual machine that hides the counters.
#pragma once

#include <vector>

#include "agent/plan/events/cpu_id.h"

namespace pmuagent {

std::vector<Pmu> TypicalCorePmus(const CpuId& id, const CpuMap& cpus);

}  // namespace pmuagent
