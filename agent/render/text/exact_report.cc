#include "agent/render/text/exact_report.h"

#include <map>

#include "agent/profile/analysis/derived_columns.h"
#include "agent/profile/analysis/exact_totals.h"
#include "agent/render/text/metric_text.h"
#include "agent/render/text/numbers.h"
#include "agent/render/text/table.h"

namespace pmuagent {
namespace {

using Labels = std::vector<std::string>;

std::string ExactTable(const Profile& profile, const View& view, const Labels& headings,
                       std::vector<std::pair<Labels, Columns>> rows) {
  std::vector<Event> events = profile.events;
  std::erase_if(events, [](const Event& event) { return !event.has_exact; });
  if (events.empty()) return "";
  for (Event& event : events) event.has_stacks = true;  // Here they all have columns.
  const auto rank = [&](const Columns& row) {
    return std::pair(row.ValueOf(view.value.ids), row[events.front().id].value);
  };
  std::stable_sort(rows.begin(), rows.end(),
                   [&](const auto& a, const auto& b) { return rank(a.second) > rank(b.second); });
  const size_t hidden = view.rows == 0 || rows.size() <= view.rows ? 0 : rows.size() - view.rows;
  rows.resize(rows.size() - hidden);
  Table table;
  for (const Event& event : events) {
    table.AddColumn(event.name, Table::kRight);
    if (const auto ratio = DerivedColumnFor(event, events))
      table.AddColumn(ratio->name, Table::kRight);
  }
  std::vector<MetricColumn> metrics = ShownMetricColumns(profile, view);
  std::erase_if(metrics, [&](const MetricColumn& column) {
    return !column.why_rows_are_empty().empty() ||
           std::ranges::any_of(column.metric().expression.Events(),
                               [&](EvselId id) { return !profile.FindEvent(id)->has_exact; });
  });
  for (const MetricColumn& column : metrics) table.AddColumn(column.metric().name, Table::kRight);
  for (const std::string& heading : headings) table.AddColumn(heading, Table::kLeft);
  for (const auto& [labels, columns] : rows) {
    Labels cells;
    for (const Event& event : events) {
      const uint64_t value = columns[event.id].value;
      cells.push_back(event.unit.empty() && !event.IsSkewed() ? absl::StrCat(value)
                                                              : Amount(value, event));
      if (const auto ratio = DerivedColumnFor(event, events))
        cells.push_back(ratio->In(columns) ? ThreeDigits(*ratio->In(columns)) : "-");
    }
    for (const MetricColumn& column : metrics)
      cells.push_back(MetricCell(column.metric(), {column.In(columns).value}));
    cells.insert(cells.end(), labels.begin(), labels.end());
    table.AddRow(std::move(cells));
  }
  return table.Render() +
         (hidden == 0 ? "" : absl::StrCat(hidden, " more rows; --rows 0 shows all.\n"));
}

}  // namespace

std::string FormatExactTotals(const Profile& profile, const View& view) {
  const ExactTotals totals = AddUpExactCounts(profile);
  std::vector<std::pair<Labels, Columns>> processes;
  std::vector<std::pair<Labels, Columns>> cgroups;
  processes.reserve(totals.processes.size());
  cgroups.reserve(totals.cgroups.size());
  for (const auto& [key, columns] : totals.processes)
    processes.emplace_back(Labels{absl::StrCat(key.first), key.second}, columns);
  for (const auto& [path, columns] : totals.cgroups) cgroups.emplace_back(Labels{path}, columns);
  return absl::StrCat(
      "\nExact, by process:\n", ExactTable(profile, view, {"pid", "comm"}, std::move(processes)),
      "\nExact, by cgroup:\n", ExactTable(profile, view, {"cgroup"}, std::move(cgroups)));
}

}  // namespace pmuagent
