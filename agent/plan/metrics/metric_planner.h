// Adds to a plan the events that metrics need. It runs on the main thread, after the events of -e
// have been planned.
#pragma once

#include "agent/plan/metrics/topdown.h"

namespace pmuagent {

struct MetricPlanning {
  MetricUse use = MetricUse::kSampling;
  bool has_nmi_watchdog = false;  // It holds a counter.
};

// `lists` are the values of -M. An event that the plan has already is shared. The others go in one
// group for each formula where they fit, so that they are counted at the same times.
absl::StatusOr<std::vector<Metric>> PlanMetrics(const Machine& machine,
                                                const std::vector<std::string>& lists,
                                                const MetricPlanning& planning, Plan& plan);

}  // namespace pmuagent
