#include "agent/collect/session/planned_run.h"

#include "agent/collect/perf/data_events.h"
#include "agent/collect/sources/run_checks.h"

namespace pmuagent {

absl::StatusOr<std::unique_ptr<PlannedRun>> PlannedRun::Of(RunRequest request) {
  ASSIGN_OR_RETURN(DescribedHost described, DescribedHost::Read(request.machine));
  auto run = std::make_unique<PlannedRun>(PlannedRun{std::move(request), std::move(described)});
  const Machine& machine = run->described.machine;
  const RecordOptions& options = run->request.options;
  ASSIGN_OR_RETURN(run->events, PlanRequest(machine, run->request.events));
  if (options.stacks.data_addresses)
    RETURN_IF_ERROR(AskForDataAddresses(machine, run->events.plan));
  ASSIGN_OR_RETURN(RecordedHost host, RecordedHost::Of(machine));
  RETURN_IF_ERROR(CheckRun(run->host.emplace(std::move(host)), run->events.plan, options));
  return run;
}

uint64_t PlannedRun::RoundNs() const {
  const uint64_t active = request.options.counters.max_active_groups;
  if (active == 0) return 0;
  const uint64_t groups = events.plan.groups.size() - (request.events.off_cpu ? 1 : 0) -
                          (request.events.allocations ? 1 : 0);
  const uint64_t turns = (groups + active - 1) / active;
  return turns == 1 ? 0 : turns * request.options.counters.rotate_ns;
}

absl::Status PlannedRun::CheckFitsWindow(uint64_t window_ns) const {
  if (RoundNs() <= window_ns) return absl::OkStatus();
  return UsageError(
      "the groups need ", RoundNs() / request.options.counters.rotate_ns,
      " turns, which is longer than a window; shorten --rotate or lengthen --interval");
}

}  // namespace pmuagent
