#include "agent/profile/analysis/metric_columns.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <absl/strings/str_join.h>

#include "agent/profile/model/names.h"

namespace pmuagent {

Columns TargetCounts(const Profile& profile) {
  Columns counts;
  for (const Sample& sample : profile.samples) {
    if (!profile.tasks[sample.task].is_profiler) counts.Add(sample.evsel, sample.weight);
  }
  for (const Event& event : profile.events) {
    const uint64_t counted = event.scaled_attributed.value_or(event.scaled_total);
    // As many samples as counts mark a figure that has no sampling error.
    counts.Add(event.id,
               event.has_stacks ? Weight{event.scaled_lost, 0} : Weight{counted, counted});
    if (event.has_stacks && event.ShareBeyondSamples() != 0)
      counts.Add(event.id, {counted - std::min(counted, counts[event.id].value), 0});
  }
  return counts;
}

std::string WhyMetricIsEmpty(const Profile& profile, const Metric& metric) {
  if (!metric.reason.empty()) return metric.reason;
  const std::set<EvselId> ids = metric.expression.Events();
  const bool has_cpus = std::ranges::any_of(profile.events, [&](const Event& event) {
    return ids.contains(event.id) && !event.HasNoCpus();
  });
  std::set<uint32_t> countings;
  for (const EvselId id : ids) {
    const Event* event = profile.FindEvent(id);
    if (event == nullptr) return "one of its events is not in the profile";
    // A kind of core that is not in use adds nothing to a sum over all kinds.
    if (event->HasNoCpus() && has_cpus) continue;
    countings.insert(event->counted_in);
    if (event->IsSkewed()) return absl::StrCat(event->name, " is skewed: ", kWhySkewed);
    if (!event->Counted())
      return absl::StrCat(event->name, " did not count",
                          event->reason.empty() ? "" : " (" + event->reason + ")");
  }
  // A metric of the sums is right only if they are sums over the same profiles.
  if (countings.size() > 1)
    return "some of the profiles have only a part of its events; report those that have all";
  return "";
}

std::vector<Metric> WithReasonsForStandIns(std::vector<Metric> planned,
                                           const std::vector<Event>& events) {
  for (Metric& metric : planned) {
    for (const EvselId id : metric.expression.Events()) {
      const auto event = std::ranges::find(events, id, &Event::id);
      if (event != events.end() && event->status == EventStatus::kSubstituted)
        metric.reason = event->requested + " did not count";
    }
    metric.expression = metric.expression.Renumbered([&](EvselId id) {
      const auto stand_in = std::ranges::find(events, id, &Event::serves_for);
      return stand_in != events.end() ? stand_in->id : id;
    });
  }
  return planned;
}

MetricColumn::MetricColumn(const Profile& profile, const Metric& metric, const Columns& target)
    : profile_(&profile),
      metric_(&metric),
      events_(metric.expression.Events()),
      target_(target),
      seconds_(static_cast<double>(profile.duration_ns) / 1e9),
      why_rows_are_empty_(WhyMetricIsEmpty(profile, metric)) {
  if (!why_rows_are_empty_.empty()) {
    of_target_.reason = why_rows_are_empty_;
    return;
  }
  for (const EvselId id : events_) {
    const Event& event = *profile.FindEvent(id);
    if (event.HasNoCpus()) continue;
    seconds_ = static_cast<double>(event.duration_ns) / 1e9;
    if (!event.has_stacks) why_rows_are_empty_ = event.name + " is only counted, and has no stacks";
  }
  of_target_ = Evaluate(target_, true);
}

MetricValue MetricColumn::In(const Columns& row) const {
  if (!why_rows_are_empty_.empty()) return {.reason = why_rows_are_empty_};
  if (!events_.empty() &&
      std::ranges::all_of(events_, [&](EvselId id) { return row[id].value == 0; }))
    return {.reason = "none of its events has a count here"};
  return Evaluate(row, false);
}

// An event that has not reached the end of a period may still have counted that much in a row.
Weight MetricColumn::TypicalOf(EvselId id) const {
  if (target_[id].samples != 0) return target_[id];
  return {static_cast<uint64_t>(std::max<int64_t>(profile_->FindEvent(id)->books.unsampled, 0)), 1};
}

// Samples arrive at random, so a count of N samples is off by about the square root of N of them.
// The metric is evaluated with each count moved by that much, and the changes add up as variances.
MetricValue MetricColumn::Evaluate(const Columns& counts, bool is_whole_target) const {
  const auto with = [&](EvselId moved, double by) {
    return metric_->expression.Evaluate(
        [&](EvselId id) { return static_cast<double>(counts[id].value) + (id == moved ? by : 0); },
        seconds_);
  };
  MetricValue result{with(0, 0)};
  if (!result.value) {
    std::vector<std::string> missing;
    for (const EvselId id : events_) {
      if (counts[id].value == 0) missing.push_back(profile_->FindEvent(id)->name);
    }
    if (is_whole_target && missing.size() == events_.size() && missing.size() > 1)
      return {.reason =
                  "none of its events has a count; a virtual machine's PMU may accept events and "
                  "count nothing"};
    return {.reason = missing.empty() ? "it divides by zero"
                                      : "it divides by zero, with no count of " +
                                            absl::StrJoin(missing, " or ")};
  }
  double variance = 0;
  for (const EvselId id : events_) {
    const Weight own = counts[id];
    const Weight typical = own.samples != 0 ? own : TypicalOf(id);
    if (typical.samples >= typical.value) continue;
    const double beyond_samples =
        is_whole_target ? 0 : profile_->FindEvent(id)->ShareBeyondSamples();
    const double error =
        std::hypot(static_cast<double>(typical.value) / static_cast<double>(typical.samples) *
                       std::sqrt(std::max<double>(own.samples, 1)),
                   beyond_samples * static_cast<double>(own.value));
    // At a limit, such as that of a fraction, the metric moves in only one direction.
    double largest = 0;
    for (const double by : {error, -std::min(error, static_cast<double>(own.value) / 2)})
      largest = std::max(largest, std::abs(with(id, by).value_or(*result.value) - *result.value));
    variance += largest * largest;
  }
  result.margin = kDeviationsInMargin * std::sqrt(variance);
  const double scale = std::max(std::abs(*result.value), std::abs(of_target_.value.value_or(0)));
  result.is_uncertain = result.margin > (metric_->is_fraction ? kLargestMarginOfFraction
                                                              : kLargestRelativeMargin * scale);
  return result;
}

std::vector<MetricColumn> MetricColumnsOf(const Profile& profile) {
  std::vector<MetricColumn> columns;
  if (profile.metrics.empty()) return columns;
  const Columns target = TargetCounts(profile);
  for (const Metric& metric : profile.metrics) columns.emplace_back(profile, metric, target);
  return columns;
}

std::vector<MetricColumn> ShownMetricColumns(const Profile& profile, const View& view) {
  std::vector<MetricColumn> columns = MetricColumnsOf(profile);
  std::erase_if(columns, [&](const MetricColumn& column) {
    return column.metric().is_detail && column.metric().name != view.value.metric;
  });
  return columns;
}

std::vector<const Event*> ShownEventColumns(const Profile& profile, const View& view) {
  constexpr size_t kFew = 3;
  std::vector<const Event*> columns = ColumnsOf(profile);
  if (columns.size() <= kFew) return columns;
  std::erase_if(columns, [&](const Event* event) {
    return event->for_metrics && std::ranges::count(view.value.ids, event->id) == 0;
  });
  return columns;
}

Histogram SortedHistogram(const Profile& profile, const View& view) {
  Histogram histogram = BuildHistogram(profile, view.sort, view.value.ids);
  for (const MetricColumn& column : MetricColumnsOf(profile)) {
    if (column.metric().name != view.value.metric) continue;
    std::multimap<std::tuple<bool, bool, double>, HistogramRow, std::greater<>> ranked;
    for (HistogramRow& row : histogram.rows) {
      const MetricValue own = column.In(row.self);
      ranked.emplace(std::tuple(own.value.has_value(), !own.is_uncertain, own.value.value_or(0)),
                     std::move(row));
    }
    histogram.rows.clear();
    for (auto& [rank, row] : ranked) histogram.rows.push_back(std::move(row));
  }
  return histogram;
}

}  // namespace pmuagent
