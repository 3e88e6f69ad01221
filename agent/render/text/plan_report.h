// Shows what an event list would open.
#pragma once

#include <string>

#include "agent/plan/events/evsel.h"
#include "agent/plan/metrics/metric.h"

namespace pmuagent {

std::string FormatPlanText(const Plan& plan, const std::vector<Metric>& metrics = {});

}  // namespace pmuagent
