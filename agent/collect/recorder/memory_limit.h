// Finds how much memory the agent may use. WindowBuilder sizes its budget by it.
#pragma once

#include <cstdint>

namespace pmuagent {

// The least of this process's resource limits and its cgroups' limits, in bytes.
uint64_t MemoryLimit();

}  // namespace pmuagent
