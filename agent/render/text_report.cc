#include "agent/render/text_report.h"

#include <cmath>
#include <map>
#include <set>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "agent/profile/derived_columns.h"
#include "agent/render/exact_report.h"
#include "agent/render/metric_text.h"
#include "agent/render/numbers.h"
#include "agent/render/sharing_report.h"
#include "agent/render/summary.h"
#include "agent/render/table.h"

namespace pmuagent {
namespace {

// Rows that do little themselves are shown if this much runs below them.
constexpr double kCallerShare = 0.05;

std::string CountedTotals(const Profile& profile) {
  std::map<uint32_t, std::vector<const Event*>> by_origin;
  for (const Event& event : profile.events) {
    if (event.Counted() && !event.has_stacks) by_origin[event.origin].push_back(&event);
  }
  if (by_origin.empty()) return "";
  Table table;
  table.AddColumn("total", Table::kRight);
  table.AddColumn("coverage", Table::kRight);
  table.AddColumn("cpus", Table::kLeft);
  table.AddColumn("event", Table::kLeft);
  for (const auto& [origin, units] : by_origin) {
    uint64_t sum = 0;
    bool alike = true;
    for (const Event* unit : units) {
      table.AddRow(
          {Amount(unit->scaled_total, *unit), Percent(unit->coverage), unit->cpus, unit->name});
      sum += unit->scaled_total;
      alike &= unit->unit == units.front()->unit && unit->scale == units.front()->scale;
    }
    if (units.size() == 1 || !alike) continue;
    table.AddRow({Amount(sum, *units.front()), "", "",
                  absl::StrCat(units.front()->requested, ", sum of ", units.size())});
  }
  return "\nCounted without stacks, for everything on their CPUs:\n" + table.Render();
}

class HistogramTable {
 public:
  HistogramTable(const Profile& profile, const View& view, const Histogram& histogram)
      : view_(view),
        histogram_(histogram),
        metrics_(ShownMetricColumns(profile, view)),
        has_callees_(std::any_of(view.sort.begin(), view.sort.end(), DependsOnCode)) {
    for (const Event* event : ShownEventColumns(profile, view))
      members_.push_back({event, DerivedColumnFor(*event, profile.events)});
    std::erase_if(metrics_,
                  [](const MetricColumn& column) { return !column.why_rows_are_empty().empty(); });
  }

  std::string Render() {
    if (members_.empty()) return "";
    if (histogram_.rows.empty()) return "\nNo samples.\n";
    AddColumns();
    const std::set<size_t> shown = ChooseRows();
    for (const size_t index : shown) AddRow(histogram_.rows[index]);
    std::string text = "\n" + table_.Render();
    if (shown.size() < histogram_.rows.size()) {
      absl::StrAppend(&text, histogram_.rows.size() - shown.size(),
                      " more rows; --rows 0 shows all.\n");
    }
    if (any_uncertain_) {
      absl::StrAppend(&text, "~ marks an uncertain ratio: it rests on fewer than ",
                      kSamplesForCertainty, " samples.\n");
    }
    if (any_uncertain_metric_)
      text +=
          "~ marks a metric that rests on few samples, and ± its margin of two standard errors.\n";
    if (any_empty_metric_)
      text += "- marks a metric that would divide by zero, for lack of samples in that row.\n";
    return text;
  }

 private:
  struct Member {
    const Event* event;
    std::optional<DerivedColumn> ratio;
  };

  void AddColumns() {
    std::vector<Table::Span> groups;
    std::vector<Table::Span> events;
    const Event* previous = nullptr;
    for (const Member& member : members_) {
      const size_t first = table_.column_count();
      table_.AddColumn("self", Table::kRight);
      table_.AddColumn("count", Table::kRight);
      if (has_callees_) table_.AddColumn("+callees", Table::kRight);
      if (member.ratio) table_.AddColumn(member.ratio->name, Table::kRight);
      events.push_back({member.event->name, first, table_.column_count() - first});
      if (previous == nullptr || previous->group != member.event->group) {
        groups.push_back({absl::StrCat("group ", member.event->group), first, 0});
      }
      groups.back().column_count += events.back().column_count;
      previous = member.event;
    }
    for (const MetricColumn& column : metrics_)
      table_.AddColumn(column.metric().name, Table::kRight);
    for (const SortKey key : view_.sort)
      table_.AddColumn(std::string(SortKeyName(key)), Table::kLeft);
    if (members_.front().event->has_books) table_.AddSpans(std::move(groups));
    table_.AddSpans(std::move(events));
  }

  // The first rows, and then those that lead in another column or call much of the work.
  std::set<size_t> ChooseRows() const {
    const std::vector<HistogramRow>& rows = histogram_.rows;
    std::set<size_t> shown;
    for (size_t index = 0; index < rows.size() && (view_.rows == 0 || index < view_.rows);
         ++index) {
      shown.insert(index);
    }
    const auto add_best = [&](const std::vector<EvselId>& ids, Columns HistogramRow::*columns,
                              double least, double most = 1) {
      std::multimap<double, size_t, std::greater<>> best;
      for (size_t index = 0; index < rows.size(); ++index) {
        const double share =
            Share((rows[index].*columns).ValueOf(ids), histogram_.total.ValueOf(ids));
        if (share >= least && share <= most) best.emplace(share, index);
      }
      size_t room = view_.rows / 3;
      for (auto row = best.begin(); row != best.end() && room > 0; ++row, --room)
        shown.insert(row->second);
    };
    for (const Member& member : members_) add_best({member.event->id}, &HistogramRow::self, 0.01);
    add_best(view_.value.ids, &HistogramRow::with_callees, kCallerShare);
    // Waits have few leaves, so it is the callers that tell them apart.
    for (const Member& member : members_) {
      if (member.event->meaning == Meaning::kWait)
        add_best({member.event->id}, &HistogramRow::with_callees, kCallerShare, 1 - kCallerShare);
    }
    return shown;
  }

  void AddRow(const HistogramRow& row) {
    std::vector<std::string> cells;
    for (const Member& member : members_) {
      const EvselId id = member.event->id;
      const uint64_t total = histogram_.total[id].value;
      cells.push_back(Percent(Share(row.self[id].value, total)));
      cells.push_back(Amount(row.self[id].value, *member.event));
      if (has_callees_) cells.push_back(Percent(Share(row.with_callees[id].value, total)));
      if (member.ratio) cells.push_back(RatioCell(*member.ratio, row.self));
    }
    for (const MetricColumn& column : metrics_) {
      const MetricValue value = column.In(row.self);
      any_uncertain_metric_ |= value.is_uncertain;
      any_empty_metric_ |= !value.value;
      cells.push_back(MetricCell(column.metric(), value));
    }
    cells.insert(cells.end(), row.labels.begin(), row.labels.end());
    table_.AddRow(std::move(cells));
  }

  std::string RatioCell(const DerivedColumn& ratio, const Columns& columns) {
    const std::optional<double> value = ratio.In(columns);
    if (!value) return "-";
    const bool uncertain = ratio.IsUncertainIn(columns);
    any_uncertain_ |= uncertain;
    return (uncertain ? "~" : "") + ThreeDigits(*value);
  }

  const View& view_;
  const Histogram& histogram_;
  std::vector<MetricColumn> metrics_;
  const bool has_callees_;
  std::vector<Member> members_;
  Table table_;
  bool any_uncertain_ = false;
  bool any_uncertain_metric_ = false;
  bool any_empty_metric_ = false;
};

}  // namespace

std::string FormatTextReport(const Profile& profile, const View& view) {
  const Histogram histogram = SortedHistogram(profile, view);
  return absl::StrCat(Headline(profile), "\n", TargetLine(profile, view),
                      CapabilitiesInUse(profile), WhatEventsCount(profile), "\n",
                      BooksLines(profile, &view)) +
         CountedTotals(profile) + TargetMetricsTable(MetricColumnsOf(profile)) +
         HistogramTable(profile, view, histogram).Render() +
         TopdownAdvice(profile, view, histogram) + FormatFalseSharing(profile, view) +
         (profile.exact ? FormatExactTotals(profile, view) : "");
}

}  // namespace pmuagent
