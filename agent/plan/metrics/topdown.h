// The top-down formulas of each kind of core, with the events that they need. They are built in, so
// that they work without the vendors' tables. It runs on the main thread.
#pragma once

#include "agent/plan/events/machine.h"
#include "agent/plan/metrics/metric.h"

namespace pmuagent {

// Sampling needs events that can overflow, and Intel's `topdown-*` events cannot.
enum class MetricUse { kSampling, kCounting };

// Level 1 and then level 2. Empty if some kind of core of this machine has no formulas.
std::vector<WantedMetric> TopdownMetrics(const Machine& machine, MetricUse use);

// Whether it is one of the events of top-down that no code can run for long without.
bool IsSteadyTopdownEvent(const Machine& machine, const Evsel& evsel);

// What stands in for one of Intel's `topdown-*` events; nothing if it can be used as it is.
std::optional<Expression> StandInForTopdownEvent(const Machine& machine, const Pmu& pmu,
                                                 const std::string& name, MetricUse use);

}  // namespace pmuagent
