#include "agent/render/text/stat_report.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "agent/profile/analysis/derived_columns.h"
#include "agent/render/text/metric_text.h"
#include "agent/render/text/numbers.h"
#include "agent/render/text/summary.h"
#include "agent/render/text/table.h"

namespace pmuagent {
namespace {

constexpr int kIntervalColumnWidth = 12;

// A count is exact, so every digit is shown.
std::string CountText(const Event& event) {
  const uint64_t count = event.scaled_attributed.value_or(0);
  if (!event.Counted()) return "-";
  if (!event.unit.empty()) return Amount(static_cast<double>(count), event);
  std::string digits = absl::StrCat(count);
  for (auto place = static_cast<ptrdiff_t>(digits.size()) - 3; place > 0; place -= 3)
    digits.insert(place, ",");
  return digits;
}

std::string SpreadText(const Spread& spread) {
  return spread.values.size() < 2
             ? ""
             : absl::StrFormat("±%.2f%%", spread.mean == 0
                                              ? 0
                                              : 100 * spread.deviation / std::abs(spread.mean));
}

std::string NoteOn(const Event& event, const Profile& profile) {
  if (!event.Counted())
    return absl::StrCat(
        event.status == EventStatus::kUnsupported ? "not supported: " : "not counted: ",
        event.reason);
  std::vector<std::string> notes;
  std::vector<Event> events = profile.events;
  for (Event& other : events) other.has_stacks = true;  // Here they all have a figure.
  const std::optional<DerivedColumn> ratio =
      DerivedColumnFor(events[&event - profile.events.data()], events);
  if (const std::optional<double> value = ratio ? ratio->In(TargetCounts(profile)) : std::nullopt)
    notes.push_back(absl::StrCat(ThreeDigits(*value), " ", ratio->name));
  if (event.meaning == Meaning::kClock && profile.duration_ns != 0)
    notes = {absl::StrCat(
        ThreeDigits(Share(event.scaled_attributed.value_or(0), profile.duration_ns)), " CPUs")};
  if (event.status == EventStatus::kSubstituted) notes.push_back("in place of " + event.requested);
  if (event.coverage < 1)
    notes.push_back("scaled up from " + Percent(event.coverage) + " of the time");
  if (event.books.lost != 0)
    notes.push_back(Amount(event.books.lost, event) + " more may be the target's");
  return absl::StrJoin(notes, "; ");
}

std::string IntervalLine(const Profile& interval, const std::string& time, bool headings) {
  std::string line = absl::StrFormat("%9s", time);
  const auto add = [&](const std::string& heading, const std::string& cell) {
    absl::StrAppendFormat(&line, "  %*s", std::max<int>(heading.size(), kIntervalColumnWidth),
                          headings ? heading : cell);
  };
  for (const Event& event : interval.events) {
    if (event.status != EventStatus::kUnsupported && !event.for_metrics)
      add(event.name, CountText(event));
  }
  for (const MetricColumn& column : ShownMetricColumns(interval, {}))
    add(column.metric().name, MetricCell(column.metric(), column.of_target()));
  return line + "\n";
}

}  // namespace

std::string FormatStatText(const CountedRuns& counted) {
  const Profile mean = counted.Mean();
  const bool is_repeated = counted.runs.size() > 1;
  Table table;
  table.AddColumn("count", Table::kRight);
  if (is_repeated) table.AddColumn("spread", Table::kRight);
  table.AddColumn("event", Table::kLeft);
  table.AddColumn("", Table::kLeft);
  const auto add_row = [&](const std::string& count, const Spread& spread, const std::string& name,
                           const std::string& note) {
    table.AddRow(is_repeated ? std::vector{count, SpreadText(spread), name, note}
                             : std::vector{count, name, note});
  };
  for (const Event& event : mean.events)
    add_row(CountText(event), counted.SpreadOfEvent(event.id), event.name, NoteOn(event, mean));
  add_row(Amount(mean.duration_ns, {.unit = "ns"}), counted.SpreadOfSeconds(), "elapsed", "");
  std::vector<std::string> spreads;
  for (size_t index = 0; is_repeated && index < mean.metrics.size(); ++index)
    spreads.push_back(SpreadText(counted.SpreadOfMetric(index)));
  std::string intervals;
  for (const Profile& interval : counted.intervals)
    absl::StrAppend(&intervals, intervals.empty() ? FormatIntervalHeadings(interval) : "",
                    FormatInterval(interval, mean.start_ns));
  return absl::StrCat(
      intervals, intervals.empty() ? "" : "\n", Headline(mean),
      is_repeated ? absl::StrCat(", the mean of ", counted.runs.size(), " runs") : "", "\n",
      WhatEventsCount(mean), "\n", table.Render(),
      TargetMetricsTable(MetricColumnsOf(mean), spreads),
      is_repeated ? "\nThe spread is the standard deviation of the runs.\n" : "");
}

std::string FormatIntervalHeadings(const Profile& interval) {
  return IntervalLine(interval, "time", true);
}

std::string FormatInterval(const Profile& interval, uint64_t start_ns) {
  return IntervalLine(
      interval, absl::StrFormat("%.3f", static_cast<double>(interval.end_ns - start_ns) / 1e9),
      false);
}

}  // namespace pmuagent
