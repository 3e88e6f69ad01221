// Takes away a process's privileges for good. The sandbox's processes call these on themselves,
// before they read anything of a target's.
#pragma once

#include <cstdint>

namespace pmuagent {

// The process can allocate only this much more.
void LimitFurtherMemory(uint64_t bytes);

// Closes every descriptor but `kept`, blocks signals, and drops all capabilities.
bool DropPrivileges(int kept);

// Leaves the process only memory, and the descriptors that it has or is sent. Any other system call
// fails with EPERM.
bool RestrictSystemCalls();

}  // namespace pmuagent
