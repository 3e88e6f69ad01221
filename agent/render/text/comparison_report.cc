#include "agent/render/text/comparison_report.h"

#include <array>
#include <set>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "agent/profile/analysis/comparison.h"
#include "agent/render/text/metric_text.h"
#include "agent/render/text/numbers.h"
#include "agent/render/text/summary.h"
#include "agent/render/text/table.h"

namespace pmuagent {
namespace {

class ComparisonTable {
 public:
  ComparisonTable(const Profile& now, const View& view)
      : view_(view),
        members_(SharedMembers(*view.base, now)),
        metrics_(SharedMetrics(*view.base, ShownMetricColumns(now, view))),
        comparison_(Compare(now, view)) {
    const std::vector<const Event*> shown = ShownEventColumns(now, view);
    std::erase_if(members_, [&](const SharedMember& member) {
      return std::ranges::count(shown, member.event) == 0;
    });
    std::vector<Table::Span> spans;
    for (const SharedMember& member : members_) {
      const bool per_second = ExposureOf(*view.base, now, member.event->id).in_seconds;
      const bool is_value = std::ranges::count(view.value.ids, member.event->id) != 0;
      AddColumns(member.event->name + (per_second ? " per second" : ""), is_value, spans);
      table_.AddColumn("+callees", Table::kRight, is_value ? kHigh : kLow);
      ++spans.back().column_count;
      if (member.ratio) AddColumns(TitleOf(*member.ratio, *member.event), false, spans);
    }
    for (const SharedMetric& metric : metrics_)
      AddColumns(metric.now.metric().name, metric.now.metric().name == view.value.metric, spans);
    for (const SortKey& key : view.sort)
      table_.AddColumn(std::string(SortKeyName(key)), Table::kLeft, kHigh);
    table_.AddSpans(std::move(spans));
  }

  std::string Render() {
    std::vector<std::string> total(view_.sort.size());
    total.front() = "[total]";
    AddRow(comparison_.total, total);
    const size_t shown =
        view_.rows == 0 ? comparison_.rows.size() : std::min(view_.rows, comparison_.rows.size());
    for (size_t index = 0; index < shown; ++index)
      AddRow(comparison_.rows[index], comparison_.rows[index].now.labels);
    std::string text = table_.Render(view_.width);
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
  enum Importance { kLow, kMedium, kHigh };

  void AddColumns(const std::string& title, bool is_value, std::vector<Table::Span>& spans) {
    spans.push_back({title, table_.column_count(), 3});
    for (const char* heading : {"base", "now"})
      table_.AddColumn(heading, Table::kRight, is_value ? kHigh : kLow);
    table_.AddColumn("change", Table::kRight, is_value ? Table::kEssential : int{kMedium});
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
    for (const SharedMetric& metric : metrics_) {
      const Change change = metric.ChangeIn(row.base.self, row.now.self);
      for (const auto& value : {change.base, change.now})
        cells.push_back(value ? MetricNumber(metric.now.metric(), *value) : "-");
      cells.push_back(ChangeCell(change));
    }
    cells.insert(cells.end(), labels.begin(), labels.end());
    table_.AddRow(std::move(cells));
  }

  const View& view_;
  std::vector<SharedMember> members_;
  const std::vector<SharedMetric> metrics_;
  const Comparison comparison_;
  Table table_;
  std::set<Verdict> verdicts_;
};

}  // namespace

std::string ChangeText(const Change& change) {
  if (!change.base || !change.now || (*change.base == 0 && *change.now == 0)) return "-";
  constexpr std::array kMarks = {"", "~", "?"};
  const std::string size = *change.base == 0
                               ? "new"
                               : absl::StrFormat("%+.1f%%", 100 * (*change.now / *change.base - 1));
  return kMarks[static_cast<size_t>(change.verdict)] + size;
}

std::vector<std::string> DescribeVerdict(const GateVerdict& verdict, double limit,
                                         const Profile& profile, const View& view) {
  const bool is_metric = !view.value.metric.empty();
  const auto sides = [&](const Change& change) {
    const auto number = [&](double value) {
      return is_metric ? ThreeDigits(value)
                       : Amount(value, *profile.FindEvent(view.value.ids.front()));
    };
    return absl::StrCat("from ", number(change.base.value_or(0)), " to ",
                        number(change.now.value_or(0)));
  };
  const bool fails = verdict.outcome == GateVerdict::kFails;
  const bool cannot_tell = verdict.outcome == GateVerdict::kCannotTell;
  std::string noise = "the noise is unknown, since a profile does not count its samples";
  if (verdict.knows_noise)
    noise = absl::StrFormat("noise explains up to %.1f%%", 100 * verdict.noise);
  if (verdict.lacks_runs) noise = "so few runs do not show how far the machine's speed varies";
  if (verdict.has_sure_growth && (fails || cannot_tell))
    noise = "no slower machine explains how these functions have grown";
  std::vector lines = {
      absl::StrFormat("%s: %s went %s, which is %.1f%% %s; the limit is %g%%, and %s",
                      fails         ? "FAILED"
                      : cannot_tell ? "cannot tell"
                                    : "passed",
                      is_metric ? view.value.metric : view.value.name, sides(verdict.total),
                      100 * std::abs(verdict.worsening), verdict.worsening > 0 ? "worse" : "better",
                      100 * limit, noise)};
  for (const auto& [labels, change] : fails || (cannot_tell && verdict.has_sure_growth)
                                          ? verdict.culprits
                                          : decltype(verdict.culprits)())
    lines.push_back(absl::StrCat("  ", absl::StrJoin(labels, " "), " went ", sides(change)));
  if (cannot_tell)
    lines.emplace_back(
        "record more runs of each side, as with `pmuagent -r 20 -o FILE.pb.gz -- COMMAND`, or "
        "longer ones");
  return lines;
}

std::string FormatComparison(const Profile& profile, const View& view) {
  const std::vector<const Event*> columns = SharedColumns(*view.base, profile);
  const bool has_rates =
      !columns.empty() && ExposureOf(*view.base, profile, columns.front()->id).in_seconds;
  return absl::StrCat("base: ", Headline(*view.base), "\nnow:  ", Headline(profile), "\n",
                      profile.is_compared_per_run
                          ? "Counts are for one run; --per second compares rates.\n\n"
                      : has_rates ? "Counts are per second; --per run compares totals.\n\n"
                                  : "\n",
                      ComparisonTable(profile, view).Render());
}

}  // namespace pmuagent
