// The columns of numbers for each event and metric. The histogram, the call tree and `top` share
// them, so that all three have every column.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "agent/profile/analysis/derived_columns.h"
#include "agent/profile/analysis/metric_columns.h"
#include "agent/render/text/table.h"

namespace pmuagent {

class CountColumns {
 public:
  // Counts and ratios are of a row's own counts in the first two, and with its callees in the
  // others.
  enum Layout { kOnlySelf, kSelfFirst, kCalleesFirst, kOnlyCallees };

  // All but the total must outlive this.
  CountColumns(const Profile& profile, const View& view, Columns total, Layout layout);

  size_t size() const { return columns_.size(); }
  // `cycles self`
  std::string TitleOf(size_t column) const;
  // The column of the view's value.
  size_t value_column() const { return value_column_; }
  // A larger key comes first. Values that are certain come before the others.
  std::pair<bool, double> SortKeyOf(size_t column, const HistogramRow& row) const;

  // The caller adds the columns of text. A `marked` column has an arrow, and always stays.
  Table NewTable(std::optional<size_t> marked = std::nullopt) const;
  std::vector<std::string> CellsOf(const Columns& self, const Columns& with_callees,
                                   const std::vector<std::string>& labels);
  // What the marks in the cells so far mean.
  std::string Footnotes() const;

 private:
  struct Column {
    enum Kind { kShare, kCount, kRatio, kMetric };

    Kind kind;
    std::string heading;
    int importance;
    bool has_callees;
    const Event* event = nullptr;
    std::optional<DerivedColumn> ratio;
    std::optional<MetricColumn> metric;
  };

  void AddEvent(const Event& event, const Profile& profile, bool is_value, Layout layout);
  std::string CellOf(const Column& column, const Columns& counts);

  const Columns total_;
  const bool shows_groups_;
  std::vector<Column> columns_;
  size_t value_column_ = 0;
  bool any_uncertain_ratio_ = false;
  bool any_uncertain_metric_ = false;
  bool any_empty_metric_ = false;
};

// The sort keys, after the number of threads if some row adds up several. A key that is the same in
// every row is the first to be left out on a narrow terminal.
class KeyColumns {
 public:
  // Adds the columns to the table.
  KeyColumns(const std::vector<SortKey>& keys, const std::vector<HistogramRow>& rows, Table& table);
  std::vector<std::string> CellsOf(const HistogramRow& row) const;

 private:
  const bool has_threads_;
};

}  // namespace pmuagent
