// Plans the events of -e and those that the metrics of -M need.
#pragma once

#include "agent/plan/metrics/metric_planner.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

struct PlannedEvents {
  Plan plan;
  std::vector<Metric> metrics;
};

struct EventRequest {
  // With neither events nor metrics, the default events are planned.
  std::vector<std::string> events;
  std::vector<std::string> metrics;
  bool strict = false;
  bool off_cpu = false;
  MetricUse use = MetricUse::kSampling;
  std::map<size_t, std::string> filters;  // By the index of a list of events.
  bool allocations = false;

  bool operator==(const EventRequest&) const = default;
};

absl::StatusOr<PlannedEvents> PlanRequest(const Machine& machine, const EventRequest& request);

// Adds to a failure to open any event which metrics there are, if some were asked for.
absl::Status WithMetricsThatExist(const absl::Status& failure, const Machine& machine,
                                  const PlannedEvents& planned);

// A warning for each reason for which some metric will have no value.
std::vector<std::string> WarningsOfEmptyMetrics(const std::vector<Metric>& metrics,
                                                const std::vector<Event>& events);

}  // namespace pmuagent
