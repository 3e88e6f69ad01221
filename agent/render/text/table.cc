#include "agent/render/text/table.h"

#include <re2/re2.h>

#include <algorithm>
#include <numeric>

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include "agent/base/text.h"
#include "agent/render/text/short_names.h"

namespace pmuagent {
namespace {

constexpr size_t kGap = 2;

// Of some columns, each with the gap after it.
size_t WidthOf(const std::vector<size_t>& widths, size_t first, size_t count) {
  const auto start = widths.begin() + static_cast<ptrdiff_t>(first);
  return std::accumulate(start, start + static_cast<ptrdiff_t>(count), count * kGap);
}

// A name may stand after the lines of a tree.
std::string TreeLinesOf(const std::string& cell) {
  static const RE2 tree_lines("^([ │├└]*)");
  std::string lines;
  RE2::PartialMatch(cell, tree_lines, &lines);
  return lines;
}

}  // namespace

void Table::AddColumn(std::string heading, Alignment alignment, int importance) {
  importances_.push_back(importance);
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

void Table::RemoveColumn(size_t column) {
  const auto place = static_cast<ptrdiff_t>(column);
  alignments_.erase(alignments_.begin() + place);
  importances_.erase(importances_.begin() + place);
  for (auto& row : rows_) {
    if (column < row.size()) row.erase(row.begin() + place);
  }
  for (auto& spans : spans_) {
    for (Span& span : spans) {
      if (column < span.first_column) {
        --span.first_column;
      } else if (column < span.first_column + span.column_count) {
        --span.column_count;
      }
    }
    std::erase_if(spans, [](const Span& span) { return span.column_count == 0; });
  }
}

std::vector<std::string> Table::FitInto(size_t width) {
  constexpr size_t kWidthForNames = 28;
  constexpr size_t kWidthForCode = 48;
  constexpr size_t kLeastWidthForNames = 12;
  constexpr size_t kWidthOfOtherText = 22;
  size_t wanted = ends_with_code_ ? kWidthForCode : kWidthForNames;
  for (auto& row : rows_) {
    wanted = std::max(wanted, kWidthForNames + DisplayWidth(TreeLinesOf(row.back())));
    for (size_t column = 0; column + 1 < std::min(row.size() + 1, column_count()); ++column) {
      if (alignments_[column] == kLeft) row[column] = ShortName(row[column], kWidthOfOtherText);
    }
  }
  std::vector<std::string> left_out;
  const auto taken = [&] { return WidthOf(Widths(), 0, column_count() - 1); };
  while (column_count() > 1 && taken() + std::min(Widths().back(), wanted) > width) {
    const auto least = std::min_element(importances_.rbegin() + 1, importances_.rend());
    if (*least >= kEssential) break;
    const size_t column = importances_.rend() - least - 1;
    std::string title = rows_.front()[column];
    for (const Span& span : spans_.empty() ? std::vector<Span>() : spans_.back()) {
      if (column - span.first_column < span.column_count)
        title = absl::StrCat(span.title, " ", title);
    }
    left_out.push_back(std::move(title));
    RemoveColumn(column);
  }
  if (ends_with_code_) return left_out;
  const size_t room = std::max(width - std::min(width, taken()), kLeastWidthForNames);
  for (auto& row : rows_) {
    if (row.size() != column_count()) continue;
    const std::string lines = TreeLinesOf(row.back());
    const size_t rest = room - std::min(room, DisplayWidth(lines));
    row.back() =
        lines + ShortName(row.back().substr(lines.size()), std::max(rest, kLeastWidthForNames));
  }
  return left_out;
}

std::string Table::Render(size_t width) const {
  if (width != 0) {
    Table fitted = *this;
    const std::vector<std::string> left_out = fitted.FitInto(width);
    if (left_out.empty()) return fitted.Render();
    constexpr size_t kMostNamed = 3;
    const std::string which = left_out.size() > kMostNamed
                                  ? absl::StrCat(left_out.size(), " columns")
                                  : absl::StrJoin(left_out, ", ");
    return fitted.Render() +
           WrapLines(absl::StrCat("No room for ", which, "; a pipe gets all.\n"), width);
  }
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
