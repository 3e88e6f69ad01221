#include "agent/collect/perf/perf_rights.h"

#include <sched.h>

#include "agent/collect/perf/host_checks.h"
#include "agent/collect/perf/perf_event.h"

namespace pmuagent {

PerfRights PerfRights::Find() {
  const auto may_open = [](int pid, bool in_kernel) {
    perf_event_attr attr = BaseAttr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    attr.disabled = 1;
    attr.exclude_kernel = !in_kernel;
    return OpenPerfEvent(attr, sched_getcpu(), -1, pid).valid() ||
           (errno != EACCES && errno != EPERM && errno != ENOSYS);
  };
  return {may_open(0, false), may_open(0, true), may_open(-1, true)};
}

absl::Status PerfRights::Check(bool for_all_tasks) const {
  if (!own_tasks) return PermissionFailure("open a perf event");
  if (all_tasks || !for_all_tasks) return absl::OkStatus();
  return Failure(
      "this user may profile only its own processes; add -- COMMAND or --pid, or for the whole "
      "host run it with sudo, or with CAP_BPF and CAP_PERFMON");
}

}  // namespace pmuagent
