#include "agent/render/text/count_columns.h"

#include "agent/render/text/metric_text.h"
#include "agent/render/text/numbers.h"

namespace pmuagent {
namespace {

enum ColumnImportance {
  kSameInEveryRow,
  kOtherCount,
  kOtherSecondShare,
  kFileName,
  kValueCount,
  kValueSecondShare,
  kTaskName,
  kRatioOrMetric,
  kOtherShare,
};

}  // namespace

CountColumns::CountColumns(const Profile& profile, const View& view, Columns total, Layout layout)
    : total_(std::move(total)), shows_groups_(view.width == 0) {
  for (const Event* event : ShownEventColumns(profile, view)) {
    const bool is_value = std::ranges::count(view.value.ids, event->id) != 0;
    if (is_value) value_column_ = columns_.size();
    AddEvent(*event, profile, is_value, layout);
  }
  for (const MetricColumn& metric : ShownMetricColumns(profile, view)) {
    if (!metric.why_rows_are_empty().empty()) continue;
    const bool is_value = metric.metric().name == view.value.metric;
    if (is_value) value_column_ = columns_.size();
    columns_.push_back({.kind = Column::kMetric,
                        .heading = metric.metric().name,
                        .importance = is_value ? Table::kEssential : int{kRatioOrMetric},
                        .has_callees = layout >= kCalleesFirst,
                        .metric = metric});
  }
}

void CountColumns::AddEvent(const Event& event, const Profile& profile, bool is_value,
                            Layout layout) {
  const bool has_callees = layout >= kCalleesFirst;
  const auto add_share = [&](bool with_callees, int importance) {
    columns_.push_back(
        {Column::kShare, with_callees ? "+callees" : "self", importance, with_callees, &event});
  };
  add_share(has_callees, is_value ? Table::kEssential : int{kOtherShare});
  columns_.push_back(
      {Column::kCount, "count", is_value ? kValueCount : kOtherCount, has_callees, &event});
  if (layout == kSelfFirst || layout == kCalleesFirst)
    add_share(!has_callees, is_value ? kValueSecondShare : kOtherSecondShare);
  if (const std::optional<DerivedColumn> ratio = DerivedColumnFor(event, profile.events))
    columns_.push_back({Column::kRatio, ratio->name, kRatioOrMetric, has_callees, &event, ratio});
}

std::string CountColumns::TitleOf(size_t column) const {
  const Event* event = columns_[column].event;
  return (event != nullptr ? event->name + " " : "") + columns_[column].heading;
}

std::pair<bool, double> CountColumns::SortKeyOf(size_t column, const HistogramRow& row) const {
  const Column& by = columns_[column];
  const Columns& counts = by.has_callees ? row.with_callees : row.self;
  if (by.metric) {
    const MetricValue value = by.metric->In(counts);
    return {value.value && !value.is_uncertain, value.value.value_or(0)};
  }
  if (!by.ratio) return {true, counts[by.event->id].value};
  const std::optional<double> value = by.ratio->In(counts);
  return {value && !by.ratio->IsUncertainIn(counts), value.value_or(0)};
}

Table CountColumns::NewTable(std::optional<size_t> marked) const {
  Table table;
  std::vector<Table::Span> groups;
  std::vector<Table::Span> events;
  const Event* previous = nullptr;
  for (const Column& column : columns_) {
    const size_t place = table.column_count();
    table.AddColumn((place == marked ? "▼" : "") + column.heading, Table::kRight,
                    place == marked ? Table::kEssential : column.importance);
    if (column.event == nullptr) continue;
    if (column.event != previous) events.push_back({column.event->name, place});
    if (previous == nullptr || previous->group != column.event->group)
      groups.push_back({absl::StrCat("group ", column.event->group), place});
    ++events.back().column_count;
    ++groups.back().column_count;
    previous = column.event;
  }
  if (shows_groups_ && previous != nullptr && columns_.front().event->has_books)
    table.AddSpans(std::move(groups));
  table.AddSpans(std::move(events));
  return table;
}

std::string CountColumns::CellOf(const Column& column, const Columns& counts) {
  if (column.metric) {
    const MetricValue value = column.metric->In(counts);
    any_uncertain_metric_ |= value.is_uncertain;
    any_empty_metric_ |= !value.value;
    return MetricCell(column.metric->metric(), value);
  }
  if (column.ratio) {
    const std::optional<double> value = column.ratio->In(counts);
    if (!value) return "-";
    const bool is_uncertain = column.ratio->IsUncertainIn(counts);
    any_uncertain_ratio_ |= is_uncertain;
    return (is_uncertain ? "~" : "") + ThreeDigits(*value);
  }
  if (column.event->IsSkewed()) return "-";
  const uint64_t value = counts[column.event->id].value;
  return column.kind == Column::kCount ? Amount(static_cast<double>(value), *column.event)
                                       : Percent(Share(value, total_[column.event->id].value));
}

std::vector<std::string> CountColumns::CellsOf(const Columns& self, const Columns& with_callees,
                                               const std::vector<std::string>& labels) {
  std::vector<std::string> cells;
  cells.reserve(columns_.size() + labels.size());
  for (const Column& column : columns_)
    cells.push_back(CellOf(column, column.has_callees ? with_callees : self));
  cells.insert(cells.end(), labels.begin(), labels.end());
  return cells;
}

std::string CountColumns::Footnotes() const {
  std::string text;
  if (any_uncertain_ratio_) {
    absl::StrAppend(
        &text, "~ marks an uncertain ratio: it rests on fewer than ", kSamplesForCertainty,
        " samples",
        std::ranges::any_of(
            columns_, [](const Column& column) { return column.ratio && column.ratio->is_biased; })
            ? ", or on threads too short for their periods"
            : "",
        ".\n");
  }
  if (any_uncertain_metric_)
    text +=
        "~ marks a metric that rests on few samples, and ± its margin of two standard errors.\n";
  if (any_empty_metric_)
    text += "- marks a metric that would divide by zero, for lack of samples in that row.\n";
  return text;
}

KeyColumns::KeyColumns(const std::vector<SortKey>& keys, const std::vector<HistogramRow>& rows,
                       Table& table)
    : has_threads_(
          std::ranges::any_of(rows, [](const HistogramRow& row) { return row.threads > 1; })) {
  if (has_threads_) table.AddColumn("threads", Table::kRight, kTaskName);
  for (size_t index = 0; index < keys.size(); ++index) {
    const bool varies = std::ranges::any_of(rows, [&](const HistogramRow& row) {
      return row.labels[index] != rows.front().labels[index];
    });
    table.AddColumn(std::string(SortKeyName(keys[index])), Table::kLeft,
                    !varies                         ? kSameInEveryRow
                    : keys[index] == SortKey::kDso  ? kFileName
                    : keys[index] == SortKey::kComm ? int{kTaskName}
                                                    : Table::kEssential);
  }
}

std::vector<std::string> KeyColumns::CellsOf(const HistogramRow& row) const {
  std::vector<std::string> cells = row.labels;
  if (has_threads_) cells.insert(cells.begin(), row.threads != 0 ? absl::StrCat(row.threads) : "-");
  return cells;
}

}  // namespace pmuagent
