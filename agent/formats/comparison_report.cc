#include "agent/formats/comparison_report.h"

#include <array>
#include <set>

#include <absl/strings/str_format.h>

#include "agent/formats/numbers.h"
#include "agent/formats/summary.h"
#include "agent/formats/table.h"
#include "agent/profile/comparison.h"

namespace pmuagent {
namespace {

struct Member {
  const Event* event;
  std::optional<Ratio> ratio;
};

std::vector<Member> MembersOf(const Profile& base, const Profile& now) {
  std::vector<Member> members;
  for (const Event* event : SharedColumns(base, now))
    members.push_back({event, SharedRatio(*event, base, now)});
  return members;
}

class ComparisonTable {
 public:
  ComparisonTable(const Profile& now, const View& view)
      : view_(view),
        members_(MembersOf(*view.base, now)),
        comparison_(Compare(*view.base, now, view.sort, view.value.ids)) {
    std::vector<Table::Span> spans;
    for (const Member& member : members_) {
      const bool per_second = ExposureOf(*view.base, now, member.event->id).in_seconds;
      AddColumns(member.event->name + (per_second ? " per second" : ""), spans);
      table_.AddColumn("+callees", Table::kRight);
      ++spans.back().column_count;
      if (member.ratio) AddColumns(RatioTitle(*member.ratio, *member.event), spans);
    }
    for (const SortKey key : view.sort)
      table_.AddColumn(std::string(SortKeyName(key)), Table::kLeft);
    table_.AddSpans(std::move(spans));
  }

  std::string Render() {
    AddRow(comparison_.total, {"[total]"});
    const size_t shown =
        view_.rows == 0 ? comparison_.rows.size() : std::min(view_.rows, comparison_.rows.size());
    for (size_t index = 0; index < shown; ++index)
      AddRow(comparison_.rows[index], comparison_.rows[index].now.labels);
    std::string text = table_.Render();
    if (shown < comparison_.rows.size())
      absl::StrAppend(&text, comparison_.rows.size() - shown, " more rows; --rows 0 shows all.\n");
    if (verdicts_.contains(Verdict::kNoise)) {
      absl::StrAppend(&text, "~ marks noise: the change is within ", kNoiseDeviations,
                      " standard errors of the sampling.\n");
    }
    if (verdicts_.contains(Verdict::kUnknown))
      text += "? marks a change that may be noise: a profile does not count its samples.\n";
    return text;
  }

 private:
  void AddColumns(const std::string& title, std::vector<Table::Span>& spans) {
    spans.push_back({title, table_.column_count(), 3});
    for (const char* heading : {"base", "now", "change"}) table_.AddColumn(heading, Table::kRight);
  }

  std::string ChangeCell(const Change& change) {
    std::string text = ChangeText(change);
    if (text != "-") verdicts_.insert(change.verdict);
    return text;
  }

  void AddRow(const ComparedRow& row, const std::vector<std::string>& labels) {
    const Comparer& comparer = comparison_.comparer;
    std::vector<std::string> cells;
    for (const auto& [event, ratio] : members_) {
      const Change rate = comparer.OfRate(event->id, row.base.self, row.now.self);
      cells.insert(
          cells.end(),
          {Amount(*rate.base, *event), Amount(*rate.now, *event), ChangeCell(rate),
           ChangeCell(comparer.OfRate(event->id, row.base.with_callees, row.now.with_callees))});
      if (!ratio) continue;
      const Change change = comparer.OfRatio(*ratio, row.base.self, row.now.self);
      for (const auto& value : {change.base, change.now})
        cells.push_back(value ? ThreeDigits(*value) : "-");
      cells.push_back(ChangeCell(change));
    }
    cells.insert(cells.end(), labels.begin(), labels.end());
    table_.AddRow(std::move(cells));
  }

  const View& view_;
  const std::vector<Member> members_;
  const Comparison comparison_;
  Table table_;
  std::set<Verdict> verdicts_;
};

Json ChangeJson(const Change& change) {
  constexpr std::array kVerdicts = {"change", "noise", "unknown"};
  return {{"base", change.base ? Json(*change.base) : Json()},
          {"now", change.now ? Json(*change.now) : Json()},
          {"verdict", kVerdicts[static_cast<size_t>(change.verdict)]}};
}

void AddChanges(const ComparedRow& row, const Comparer& comparer,
                const std::vector<Member>& members, Json& json) {
  for (const auto& [event, ratio] : members) {
    json["self"][event->name] = ChangeJson(comparer.OfRate(event->id, row.base.self, row.now.self));
    json["with_callees"][event->name] =
        ChangeJson(comparer.OfRate(event->id, row.base.with_callees, row.now.with_callees));
    if (!ratio) continue;
    json["ratios"][event->name] = ChangeJson(comparer.OfRatio(*ratio, row.base.self, row.now.self));
    json["ratios"][event->name]["name"] = ratio->name;
  }
}

}  // namespace

std::string ChangeText(const Change& change) {
  if (!change.base || !change.now || (*change.base == 0 && *change.now == 0)) return "-";
  constexpr std::array kMarks = {"", "~", "?"};
  const std::string size = *change.base == 0
                               ? "new"
                               : absl::StrFormat("%+.1f%%", 100 * (*change.now / *change.base - 1));
  return kMarks[static_cast<size_t>(change.verdict)] + size;
}

std::string FormatComparison(const Profile& profile, const View& view) {
  return absl::StrCat("base: ", Headline(*view.base), "\nnow:  ", Headline(profile), "\n\n",
                      ComparisonTable(profile, view).Render());
}

Json ComparisonJson(const Profile& profile, const View& view) {
  const std::vector<Member> members = MembersOf(*view.base, profile);
  const Comparison comparison = Compare(*view.base, profile, view.sort, view.value.ids);
  Json json = {{"base_duration_s", static_cast<double>(view.base->duration_ns) / 1e9},
               {"per_second", ExposureOf(*view.base, profile, view.value.ids.front()).in_seconds}};
  AddChanges(comparison.total, comparison.comparer, members, json["total"]);
  json["rows"] = Json::array();
  for (const ComparedRow& row : comparison.rows) {
    Json& entry = json["rows"].emplace_back();
    for (size_t key = 0; key < view.sort.size(); ++key)
      entry[std::string(SortKeyName(view.sort[key]))] = row.now.labels[key];
    AddChanges(row, comparison.comparer, members, entry);
  }
  return json;
}

}  // namespace pmuagent
