// A named formula over the counts of events, which `-M` asks for. It is stored with a profile, and
// evaluated on the summed counts of each row.
#pragma once

#include "agent/plan/metrics/expression.h"

namespace pmuagent {

inline constexpr size_t kMaxMetrics = 512;

struct Metric {
  std::string name;
  std::string description;
  std::string unit;
  Expression expression;
  bool is_fraction = false;  // Of 1. Text shows it as a percentage.
  bool higher_is_better = false;
  bool is_detail = false;  // It has no column in a text report, unless it sorts the report.
  std::string reason;      // If it cannot be computed at all, why not.
};

// A metric whose events have not been planned yet: its expression has their names.
struct WantedMetric {
  Metric metric;
  std::vector<std::string> events;  // Those names and perhaps more, to be counted in one group.
  bool spans_groups = false;        // It can use events that are already in other groups.
  // A formula that needs one counter less, for when the NMI watchdog holds one.
  std::optional<Expression> beside_watchdog;
};

}  // namespace pmuagent
