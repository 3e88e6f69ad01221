// Finds out by trial what this process may ask of perf_event_open. Sysctls, capabilities, seccomp
// and security modules all have a say, so no one setting tells.
#pragma once

#include "agent/base/status.h"

namespace pmuagent {

struct PerfRights {
  bool own_tasks = false;    // It may count its user's tasks, in user mode.
  bool kernel_mode = false;  // It may also count them while they are in the kernel.
  bool all_tasks = false;    // It may count whatever runs on a CPU.

  static PerfRights Find();

  absl::Status Check(bool for_all_tasks) const;
};

inline constexpr char kOnlyUserMode[] =
    "this user may not count in the kernel, so the events with :u leave it out";

}  // namespace pmuagent
