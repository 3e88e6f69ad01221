#include "agent/collect/session/planned_events.h"

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include "agent/collect/perf/host_checks.h"
#include "agent/plan/events/planner.h"
#include "agent/profile/analysis/metric_columns.h"

namespace pmuagent {

absl::StatusOr<PlannedEvents> PlanRequest(const Machine& machine, const EventRequest& request) {
  const bool takes_default =
      request.events.empty() && (request.metrics.empty() || request.off_cpu || request.allocations);
  std::vector<std::string> events = request.events;
  if (takes_default) events.emplace_back(kDefaultEvents);
  // Without a PMU, cpu-clock takes the place of cycles.
  if (takes_default && request.use == MetricUse::kCounting)
    events.push_back(absl::StrCat(machine.has_core_pmu() ? "cpu-clock," : "",
                                  "page-faults,context-switches,cpu-migrations"));
  PlannedEvents planned;
  ASSIGN_OR_RETURN(planned.plan, PlanEvents(machine, events, request.strict, request.filters));
  if (request.off_cpu) AddWaitEvents(machine, planned.plan);
  if (request.allocations) AddAllocationEvents(machine, planned.plan);
  const bool has_nmi_watchdog =
      machine.has_our_cpu() && machine.has_core_pmu() && NmiWatchdogIsOn();
  ASSIGN_OR_RETURN(planned.metrics, PlanMetrics(machine, request.metrics,
                                                {request.use, has_nmi_watchdog}, planned.plan));
  return planned;
}

absl::Status WithMetricsThatExist(const absl::Status& failure, const Machine& machine,
                                  const PlannedEvents& planned) {
  if (planned.metrics.empty() || machine.has_core_pmu() ||
      !absl::StartsWith(failure.message(), "no event can be counted"))
    return failure;
  return Failure("this machine has no hardware PMU, so the events of ",
                 planned.metrics.front().name,
                 " cannot be counted; the metrics that need none are cpus_used, faults_per_ms, "
                 "switches_per_ms and NAME=EXPRESSION over software events");
}

std::vector<std::string> WarningsOfEmptyMetrics(const std::vector<Metric>& metrics,
                                                const std::vector<Event>& events) {
  const Profile profile{.events = events};
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const Metric& metric : metrics) {
    if (const std::string reason = WhyMetricIsEmpty(profile, metric); !reason.empty())
      by_reason[reason].push_back(metric.name);
  }
  std::vector<std::string> warnings;
  warnings.reserve(by_reason.size());
  for (const auto& [reason, names] : by_reason)
    warnings.push_back(absl::StrCat(absl::StrJoin(names, ", "), names.size() == 1 ? " is" : " are",
                                    " empty, because ", reason));
  return warnings;
}

}  // namespace pmuagent
