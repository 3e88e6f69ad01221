// Evaluates a profile's metrics on summed counts, with their margins.
#pragma once

#include "agent/profile/analysis/histogram.h"
#include "agent/profile/view/view.h"

namespace pmuagent {

// A margin is this many standard errors, so the truth lies within it 19 times in 20.
inline constexpr double kDeviationsInMargin = 2;
// A value is uncertain if its margin is above this share of it, or of the whole target's value if
// that is larger. For a fraction the limit is absolute.
inline constexpr double kLargestRelativeMargin = 0.2;
inline constexpr double kLargestMarginOfFraction = 0.08;

struct MetricValue {
  std::optional<double> value;
  double margin = 0;
  bool is_uncertain = false;
  std::string reason;  // Why it has no value.
};

// What the target counted of each event, as far as the profile has it. For an event without stacks
// that is the total of its CPUs.
Columns TargetCounts(const Profile& profile);

// One metric of one profile, which must outlive it.
class MetricColumn {
 public:
  MetricColumn(const Profile& profile, const Metric& metric, const Columns& target);

  const Metric& metric() const { return *metric_; }
  const MetricValue& of_target() const { return of_target_; }
  MetricValue In(const Columns& row) const;
  // Empty unless no row can have a value.
  const std::string& why_rows_are_empty() const { return why_rows_are_empty_; }
  // The counts that give the weight of a sample in a row which has none.
  Weight TypicalOf(EvselId id) const;
  double seconds() const { return seconds_; }

 private:
  MetricValue Evaluate(const Columns& counts, bool is_whole_target) const;

  const Profile* profile_;
  const Metric* metric_;
  std::set<EvselId> events_;
  Columns target_;
  double seconds_ = 0;
  std::string why_rows_are_empty_;
  MetricValue of_target_;
};

std::vector<MetricColumn> MetricColumnsOf(const Profile& profile);
// Those that have a column in a table for people: all but the details, and the one that sorts it.
std::vector<MetricColumn> ShownMetricColumns(const Profile& profile, const View& view);
// Of events that only metrics asked for, a table for people shows no more than a few.
std::vector<const Event*> ShownEventColumns(const Profile& profile, const View& view);

// Empty if every event of the metric counts.
std::string WhyMetricIsEmpty(const Profile& profile, const Metric& metric);

// A metric that was planned with cycles must not be computed from the clock that has replaced them.
// One that was planned with a clock may be.
std::vector<Metric> WithReasonsForStandIns(std::vector<Metric> planned,
                                           const std::vector<Event>& events);

// In the order of the view's value. By a metric, the rows whose value is certain come first.
Histogram SortedHistogram(const Profile& profile, const View& view);

}  // namespace pmuagent
