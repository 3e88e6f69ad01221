// Writes the groups that an event list would open as JSON. It runs on the main thread.
#pragma once

#include "agent/formats/codecs/json.h"
#include "agent/plan/events/evsel.h"
#include "agent/plan/metrics/metric.h"

namespace pmuagent {

std::string FormatPlanJson(const Plan& plan, const std::vector<Metric>& metrics = {});

// Whatever is set beside the type and the config.
Json EvselSettingsJson(const Group& group, const Evsel& evsel);

}  // namespace pmuagent
