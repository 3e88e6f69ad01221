// Words the values of metrics, and what the top-down ones say of a function.
#pragma once

#include "agent/profile/analysis/metric_columns.h"

namespace pmuagent {

// `1.25`, or `37.5%` for a fraction.
std::string MetricNumber(const Metric& metric, double value);
// Also `-` for none, and `~1.25±0.40` for an uncertain one.
std::string MetricCell(const Metric& metric, const MetricValue& value);

// `ipc = instructions / cycles`, or why the metric cannot be computed.
std::string DescribeFormula(const Metric& metric,
                            const std::function<std::string(EvselId)>& name_of);

// The whole target's metrics, a line each, with the reason for those that have no value.
std::string TargetMetricsTable(const std::vector<MetricColumn>& columns,
                               const std::vector<std::string>& spreads = {});

// For each of the heaviest rows, a sentence on what limits it and what to measure next. Empty if
// the profile has no top-down metrics.
std::string TopdownAdvice(const Profile& profile, const View& view, const Histogram& histogram);

}  // namespace pmuagent
