// Writes the histogram and the metrics of a profile as JSON. docs/formats.md lists the fields.
#pragma once

#include "agent/formats/codecs/json.h"
#include "agent/profile/analysis/counted_runs.h"
#include "agent/profile/analysis/metric_columns.h"

namespace pmuagent {

// Adds `metrics`, and `margins` and `reasons` where some metric has one. Without `row` they are
// those of the whole target.
void AddMetricsJson(const std::vector<MetricColumn>& columns, const Columns* row, Json& json);

Json MetricDefinitionsJson(const std::vector<Metric>& metrics,
                           const std::function<std::string(EvselId)>& name_of);

// With each row of the histogram, in the view's order.
void ForEachRowJson(const Profile& profile, const View& view,
                    const std::function<void(const Json&)>& visit);

Json FalseSharingJson(const Profile& profile, const View& view);

Json SpreadJson(const Spread& spread);

}  // namespace pmuagent
