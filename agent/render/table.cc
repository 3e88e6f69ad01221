#include "agent/render/table.h"

#include <algorithm>
#include <numeric>

#include <absl/strings/ascii.h>

#include "agent/base/text.h"

namespace pmuagent {
namespace {

constexpr size_t kGap = 2;

// Of some columns, each with the gap after it.
size_t WidthOf(const std::vector<size_t>& widths, size_t first, size_t count) {
  const auto start = widths.begin() + static_cast<ptrdiff_t>(first);
  return std::accumulate(start, start + static_cast<ptrdiff_t>(count), count * kGap);
}

}  // namespace

void Table::AddColumn(std::string heading, Alignment alignment) {
  alignments_.push_back(alignment);
  rows_.front().push_back(std::move(heading));
}

std::vector<size_t> Table::Widths() const {
  std::vector<size_t> widths(column_count());
  for (const auto& row : rows_) {
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], DisplayWidth(row[column]));
    }
  }
  for (auto spans = spans_.rbegin(); spans != spans_.rend(); ++spans) {
    for (const Span& span : *spans) {
      const size_t has = WidthOf(widths, span.first_column, span.column_count) - kGap;
      widths[span.first_column] += std::max(has, DisplayWidth(span.title)) - has;
    }
  }
  return widths;
}

std::string Table::Render() const {
  const std::vector<size_t> widths = Widths();
  std::string text;
  for (const auto& spans : spans_) {
    std::string line;
    for (const Span& span : spans) {
      line.append(WidthOf(widths, 0, span.first_column) - DisplayWidth(line), ' ');
      const size_t room =
          WidthOf(widths, span.first_column, span.column_count) - kGap - DisplayWidth(span.title);
      absl::StrAppend(&line, span.title, room > 1 ? " " + std::string(room - 1, '-') : "");
    }
    absl::StrAppend(&text, line, "\n");
  }
  for (const auto& row : rows_) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - DisplayWidth(row[column]), ' ');
      line += alignments_[column] == kLeft ? row[column] + padding : padding + row[column];
      line.append(kGap, ' ');
    }
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

}  // namespace pmuagent
