#include "agent/formats/exact_report.h"

#include <map>

#include "agent/formats/numbers.h"
#include "agent/formats/table.h"
#include "agent/profile/ratios.h"

namespace pmuagent {
namespace {

using Labels = std::vector<std::string>;

struct Totals {
  std::map<std::pair<uint32_t, std::string>, Columns> processes;
  std::map<std::string, Columns> cgroups;
};

Totals AddUp(const Profile& profile) {
  Totals totals;
  for (const ExactCount& count : *profile.exact) {
    totals.processes[{count.process.pid, count.process.comm}].Add(count.evsel, {count.value});
    totals.cgroups[count.process.cgroup].Add(count.evsel, {count.value});
  }
  return totals;
}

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
    if (const auto ratio = RatioFor(event, events)) table.AddColumn(ratio->name, Table::kRight);
  }
  for (const std::string& heading : headings) table.AddColumn(heading, Table::kLeft);
  for (const auto& [labels, columns] : rows) {
    Labels cells;
    for (const Event& event : events) {
      const uint64_t value = columns[event.id].value;
      cells.push_back(event.unit.empty() ? absl::StrCat(value) : Amount(value, event));
      if (const auto ratio = RatioFor(event, events))
        cells.push_back(ratio->In(columns) ? ThreeDigits(*ratio->In(columns)) : "-");
    }
    cells.insert(cells.end(), labels.begin(), labels.end());
    table.AddRow(std::move(cells));
  }
  return table.Render() +
         (hidden == 0 ? "" : absl::StrCat(hidden, " more rows; --rows 0 shows all.\n"));
}

Json ValuesJson(const Profile& profile, const Columns& columns) {
  Json values = Json::object();
  for (const Event& event : profile.events) {
    if (event.has_exact) values[event.name] = columns[event.id].value;
  }
  return values;
}

}  // namespace

std::string FormatExactTotals(const Profile& profile, const View& view) {
  const Totals totals = AddUp(profile);
  std::vector<std::pair<Labels, Columns>> processes;
  std::vector<std::pair<Labels, Columns>> cgroups;
  for (const auto& [key, columns] : totals.processes)
    processes.emplace_back(Labels{absl::StrCat(key.first), key.second}, columns);
  for (const auto& [path, columns] : totals.cgroups) cgroups.emplace_back(Labels{path}, columns);
  return absl::StrCat(
      "\nExact, by process:\n", ExactTable(profile, view, {"pid", "comm"}, std::move(processes)),
      "\nExact, by cgroup:\n", ExactTable(profile, view, {"cgroup"}, std::move(cgroups)));
}

Json ExactJson(const Profile& profile) {
  const Totals totals = AddUp(profile);
  Json json = {{"processes", Json::array()}, {"cgroups", Json::array()}};
  for (const auto& [key, columns] : totals.processes)
    json["processes"].push_back(
        {{"pid", key.first}, {"comm", key.second}, {"values", ValuesJson(profile, columns)}});
  for (const auto& [path, columns] : totals.cgroups)
    json["cgroups"].push_back({{"path", path}, {"values", ValuesJson(profile, columns)}});
  return json;
}

}  // namespace pmuagent
