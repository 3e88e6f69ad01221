#include "agent/render/text/metric_text.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>

#include "agent/plan/metrics/formula.h"
#include "agent/plan/metrics/topdown_names.h"
#include "agent/render/text/numbers.h"
#include "agent/render/text/table.h"

namespace pmuagent {
namespace {

struct Advice {
  const char* metric;
  const char* finding;
  const char* next;
};

constexpr Advice kAdvice[] = {
    {"frontend_bound", "waits for its instructions",
     "-e L1-icache-load-misses,iTLB-load-misses shows whether its code is too large"},
    {"fetch_latency", "mostly while they are fetched",
     "-e L1-icache-load-misses,iTLB-load-misses shows whether its code is too large"},
    {"fetch_bandwidth", "mostly while they are decoded",
     "--annotate shows the loops that are too long or branch too often"},
    {"bad_speculation", "does work that is thrown away",
     "-e branch-misses:P --sort srcline finds the branch"},
    {"branch_mispredicts", "mostly after mispredicted branches",
     "-e branch-misses:P --sort srcline finds the branch"},
    {"machine_clears", "mostly after restarts of the pipeline",
     "--data --sort cacheline shows whether threads share a cache line"},
    {"backend_bound", "waits for memory or arithmetic",
     "-e cache-misses:P --sort srcline shows whether it is memory"},
    {"memory_bound", "mostly for memory",
     "-e cache-misses:P --sort srcline finds the line, and --data the variable"},
    {"core_bound", "mostly for arithmetic",
     "--annotate shows the divisions and the chains of dependent instructions"},
    {kSmtContention, "shares its core with another busy thread",
     "--sort cpu,comm shows what runs beside it"},
    {"retiring", "keeps the CPU busy with useful work",
     "-e instructions --sort srcline shows where it could do less"},
    {"heavy_operations", "mostly in complex instructions", "--annotate shows which they are"},
    {"light_operations", "mostly in simple instructions",
     "-e instructions --sort srcline shows where it could do less"}};

struct Finding {
  const Advice* advice = nullptr;
  MetricValue value;
};

// Of these metrics, the one with the largest value in the row.
Finding Largest(const std::vector<MetricColumn>& columns, const std::vector<StringView>& names,
                const Columns& row) {
  Finding largest;
  for (const MetricColumn& column : columns) {
    // A hybrid CPU may have a metric of level 2 for its large cores only.
    const StringView name =
        absl::StripSuffix(absl::StripPrefix(column.metric().name, "cpu_core/"), "/");
    if (!column.metric().is_fraction || std::ranges::count(names, name) == 0) continue;
    MetricValue value = column.In(row);
    if (value.value <= largest.value.value) continue;
    largest = {std::ranges::find(kAdvice, name,
                                 [](const Advice& advice) { return StringView(advice.metric); }),
               std::move(value)};
  }
  return largest;
}

std::string SentenceOn(const std::vector<MetricColumn>& columns, const Columns& row) {
  std::vector<StringView> level1;
  for (const TopdownCategory& category : kTopdownCategories) level1.emplace_back(category.name);
  level1.emplace_back(kSmtContention);
  const Finding main = Largest(columns, level1, row);
  if (!main.value.value) return "";
  if (main.value.is_uncertain && main.value.margin > *main.value.value / 3)
    return "has too few samples to tell what limits it. Next: run for longer, or raise -F.";
  Finding detail;
  for (const TopdownCategory& category : kTopdownCategories) {
    if (StringView(category.name) == main.advice->metric)
      detail = Largest(columns, {category.first, category.rest}, row);
  }
  const bool has_detail =
      detail.value.value && *detail.value.value - detail.value.margin > *main.value.value / 2;
  const auto figure = [](const Finding& finding) {
    return absl::StrFormat(" (%s %.0f%%)", finding.advice->metric,
                           100 * finding.value.value.value_or(0));
  };
  return absl::StrCat(main.advice->finding, figure(main),
                      has_detail ? absl::StrCat(", ", detail.advice->finding, figure(detail)) : "",
                      ". Next: ", (has_detail ? detail : main).advice->next, ".");
}

}  // namespace

std::string MetricNumber(const Metric& metric, double value) {
  if (metric.is_fraction) return absl::StrFormat("%.1f%%", 100 * value);
  return std::abs(value) < 100'000 ? ThreeDigits(value) : Amount(value, {});
}

std::string MetricCell(const Metric& metric, const MetricValue& value) {
  if (!value.value) return "-";
  std::string number = MetricNumber(metric, *value.value);
  if (!value.is_uncertain) return number;
  // No fraction can be off by more than the whole.
  return absl::StrCat("~", number, "±",
                      metric.is_fraction
                          ? absl::StrFormat("%.0f", 100 * std::min(value.margin, 1.0))
                          : MetricNumber(metric, value.margin));
}

std::string DescribeFormula(const Metric& metric,
                            const std::function<std::string(EvselId)>& name_of) {
  if (!metric.reason.empty())
    return absl::StrCat(metric.name, " is empty, because ", metric.reason);
  return absl::StrCat(metric.name, " = ", FormulaText(metric.expression, name_of));
}

std::string TargetMetricsTable(const std::vector<MetricColumn>& columns,
                               const std::vector<std::string>& spreads) {
  constexpr size_t kLongestDescription = 100;
  if (columns.empty()) return "";
  Table table;
  table.AddColumn("value", Table::kRight);
  if (!spreads.empty()) table.AddColumn("spread", Table::kRight);
  table.AddColumn("metric", Table::kLeft);
  table.AddColumn("", Table::kLeft);
  for (const MetricColumn& column : columns) {
    const Metric& metric = column.metric();
    std::string note = column.of_target().value ? metric.description
                                                : "empty, because " + column.of_target().reason;
    if (column.of_target().value && note.size() > kLongestDescription)
      note = note.substr(0, note.rfind(' ', kLongestDescription)) + " ...";
    std::vector cells = {
        MetricCell(metric, column.of_target()),
        absl::StrCat(metric.name, metric.unit.empty() ? "" : " (" + metric.unit + ")"), note};
    if (!spreads.empty()) cells.insert(cells.begin() + 1, spreads[&column - columns.data()]);
    table.AddRow(std::move(cells));
  }
  return "\n" + table.Render();
}

std::string TopdownAdvice(const Profile& profile, const View& view, const Histogram& histogram) {
  constexpr size_t kMostRows = 5;
  constexpr double kLeastShare = 0.02;
  const std::vector<MetricColumn> columns = MetricColumnsOf(profile);
  std::string text;
  size_t count = 0;
  for (auto row = histogram.rows.begin();
       !columns.empty() && count < kMostRows && row != histogram.rows.end(); ++row) {
    if (Share(row->self.ValueOf(view.value.ids), histogram.total.ValueOf(view.value.ids)) <
        kLeastShare)
      continue;
    const std::string sentence = SentenceOn(columns, row->self);
    if (sentence.empty()) continue;
    absl::StrAppend(&text, count++ == 0 ? "\n" : "", row->labels.back(), " ", sentence, "\n");
  }
  return text;
}

}  // namespace pmuagent
