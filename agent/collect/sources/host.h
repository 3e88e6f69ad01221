// The machine that is being recorded, as the agent sees it. A command makes one of these, and the
// checks, the source and the recorder share it.
#pragma once

#include "agent/plan/events/machine.h"
#include "agent/target/process/cgroups.h"
#include "agent/target/process/proc_fs.h"

namespace pmuagent {

struct RecordedHost {
  static absl::StatusOr<RecordedHost> Of(const Machine& machine) {
    ASSIGN_OR_RETURN(ProcFs proc, ProcFs::OfThisNamespace());
    return RecordedHost{machine, std::move(proc)};
  }

  const Machine& machine;
  ProcFs proc;
  Cgroups cgroups;  // Once the recording runs, only the unwinder's thread changes this.
};

}  // namespace pmuagent
