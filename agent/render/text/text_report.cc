#include "agent/render/text/text_report.h"

#include <map>
#include <set>

#include "agent/render/text/count_columns.h"
#include "agent/render/text/exact_report.h"
#include "agent/render/text/metric_text.h"
#include "agent/render/text/numbers.h"
#include "agent/render/text/sharing_report.h"
#include "agent/render/text/short_names.h"
#include "agent/render/text/summary.h"
#include "agent/render/text/timeline_report.h"
#include "agent/render/text/tree_report.h"
#include "agent/render/text/waker_report.h"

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

// The first rows, and then those that lead in another column or call much of the work. A terminal
// leaves the mere callers to --tree.
std::set<size_t> ChooseRows(const Histogram& histogram, const View& view,
                            const std::vector<const Event*>& events) {
  const std::vector<HistogramRow>& rows = histogram.rows;
  std::set<size_t> shown;
  for (size_t index = 0; index < rows.size() && (view.rows == 0 || index < view.rows); ++index) {
    shown.insert(index);
  }
  const auto add_best = [&](const std::vector<EvselId>& ids, Columns HistogramRow::*columns,
                            double least, double most = 1) {
    std::multimap<double, size_t, std::greater<>> best;
    for (size_t index = 0; index < rows.size(); ++index) {
      const double share = Share((rows[index].*columns).ValueOf(ids), histogram.total.ValueOf(ids));
      if (share >= least && share <= most) best.emplace(share, index);
    }
    size_t room = view.rows / 3;
    for (auto row = best.begin(); row != best.end() && room > 0; ++row, --room)
      shown.insert(row->second);
  };
  for (const Event* event : events) add_best({event->id}, &HistogramRow::self, 0.01);
  if (view.width != 0) {
    std::erase_if(shown, [&](size_t index) {
      return view.rows != 0 && std::ranges::all_of(events, [&](const Event* event) {
               return rows[index].self[event->id].value == 0;
             });
    });
    return shown;
  }
  add_best(view.value.ids, &HistogramRow::with_callees, kCallerShare);
  // Waits have few leaves, so it is the callers that tell them apart.
  for (const Event* event : events) {
    if (event->meaning == Meaning::kWait)
      add_best({event->id}, &HistogramRow::with_callees, kCallerShare, 1 - kCallerShare);
  }
  return shown;
}

std::string HistogramText(const Profile& profile, const View& view, const Histogram& histogram) {
  const std::vector<const Event*> events = ShownEventColumns(profile, view);
  if (events.empty()) return "";
  if (histogram.rows.empty()) return "\nNo samples.\n";
  CountColumns columns(profile, view, histogram.total,
                       std::ranges::any_of(view.sort, DependsOnCode) ? CountColumns::kSelfFirst
                                                                     : CountColumns::kOnlySelf);
  Table table = columns.NewTable();
  const KeyColumns keys(view.sort, histogram.rows, table);
  const std::set<size_t> shown = ChooseRows(histogram, view, events);
  for (const size_t index : shown) {
    const HistogramRow& row = histogram.rows[index];
    table.AddRow(columns.CellsOf(row.self, row.with_callees, keys.CellsOf(row)));
  }
  std::string notes;
  if (shown.size() < histogram.rows.size()) {
    absl::StrAppend(&notes, histogram.rows.size() - shown.size(), " more rows; --rows 0 shows all",
                    view.width != 0 ? ", and --tree who calls whom.\n" : ".\n");
  }
  return "\n" + table.Render(view.width) + WrapLines(notes + columns.Footnotes(), view.width);
}

}  // namespace

absl::StatusOr<std::string> FormatTextReport(const Profile& profile, const View& view) {
  const auto wrap = [&](const std::string& text) { return WrapLines(text, view.width); };
  std::string answer;
  if (!view.callers_of.empty()) {
    ASSIGN_OR_RETURN(answer, FormatCallers(profile, view));
  } else if (view.as_tree) {
    answer = FormatTree(profile, view);
  } else {
    const Histogram histogram = SortedHistogram(profile, view);
    answer = HistogramText(profile, view, histogram) +
             wrap(TopdownAdvice(profile, view, histogram)) + FormatFalseSharing(profile, view) +
             FormatWakers(profile, view) + FormatTimeline(profile, view) +
             (profile.exact ? FormatExactTotals(profile, view) : "");
  }
  const std::string title = wrap(Headline(profile) + "\n" + TargetLine(profile, view));
  const std::string totals =
      CountedTotals(profile) + wrap(TargetMetricsTable(MetricColumnsOf(profile)));
  if (view.width == 0) {
    return absl::StrCat(title, CapabilitiesInUse(profile), WhatEventsCount(profile), "\n",
                        BooksLines(profile, &view), totals, answer);
  }
  return absl::StrCat(title, answer, totals, "\n",
                      wrap(WhatEventsCount(profile) + AccountingThatMatters(profile)));
}

}  // namespace pmuagent
