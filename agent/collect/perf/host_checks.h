// Checks what recording needs of the host. Each failure names its remedy.
#pragma once

#include <cstdint>
#include <string>

#include "agent/base/status.h"

namespace pmuagent {

// The capability's number, as in <linux/capability.h>.
bool HasCapability(int capability);

absl::Status CheckPrivilege();
absl::Status CheckBtf(const std::string& path = "/sys/kernel/btf/vmlinux");

// For a call that failed with EPERM or EACCES.
absl::Status PermissionFailure(StringView action);

// Whether reading user memory from an interrupt can lock this kernel up. `version` is uname's,
// where Debian gives the stable release that its own numbering hides.
bool UserReadsCanLockUp(StringView release, StringView version);

uint64_t MaxSampleRate();
// From Linux 6.16 on, a throttle stops the whole group, and only the leader logs it.
bool ThrottlesWholeGroups();
// Whether their programs need the deputies of bpf/preemption.h.
bool PreemptsRawTracepoints();

// It then holds one counter on each CPU.
bool NmiWatchdogIsOn();

// Raises the limit as far as allowed, and fails if that is less than `needed`.
absl::Status RaiseDescriptorLimit(uint64_t needed);

}  // namespace pmuagent
