#include "agent/render/text/top_screen.h"

#include <span>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "agent/base/text.h"
#include "agent/profile/model/names.h"
#include "agent/render/text/count_columns.h"
#include "agent/render/text/summary.h"
#include "agent/render/text/tree_report.h"

namespace pmuagent {
namespace {

CountColumns TopColumns(const Profile& profile, const View& view, const Histogram& histogram) {
  return {profile, view, histogram.total,
          std::ranges::any_of(view.sort, DependsOnCode) ? CountColumns::kSelfFirst
                                                        : CountColumns::kOnlySelf};
}

size_t PlaceOf(const std::vector<std::string>& labels,
               const std::vector<const HistogramRow*>& rows) {
  const auto row = std::ranges::find(rows, labels, &HistogramRow::labels);
  return row == rows.end() ? 0 : row - rows.begin();
}

}  // namespace

void TopScreen::Show(Profile profile) {
  if (is_paused_) return;
  profile_ = std::move(profile);
  histogram_ = BuildHistogram(*profile_, view_.sort, view_.value.ids);
}

std::vector<const HistogramRow*> TopScreen::RowsInOrder() const {
  std::vector<const HistogramRow*> rows;
  if (!profile_) return rows;
  const CountColumns columns = TopColumns(*profile_, view_, histogram_);
  if (columns.size() == 0) return rows;
  const size_t column = std::min(sorted_by_.value_or(columns.value_column()), columns.size() - 1);
  const std::string wanted = absl::AsciiStrToLower(absl::StripAsciiWhitespace(filter_));
  std::multimap<std::pair<bool, double>, const HistogramRow*, std::greater<>> ranked;
  for (const HistogramRow& row : histogram_.rows) {
    if (absl::StrContains(absl::AsciiStrToLower(absl::StrJoin(row.labels, " ")), wanted))
      ranked.emplace(columns.SortKeyOf(column, row), &row);
  }
  for (const auto& [key, row] : ranked) rows.push_back(row);
  return rows;
}

void TopScreen::Move(ptrdiff_t lines) {
  if (!view_.callers_of.empty()) {
    first_caller_line_ = std::max<ptrdiff_t>(static_cast<ptrdiff_t>(first_caller_line_) + lines, 0);
    return;
  }
  const std::vector<const HistogramRow*> rows = RowsInOrder();
  if (rows.empty()) return;
  const ptrdiff_t place = static_cast<ptrdiff_t>(PlaceOf(selected_, rows)) + lines;
  selected_ = rows[std::clamp<ptrdiff_t>(place, 0, std::ssize(rows) - 1)]->labels;
}

void TopScreen::Press(Key key) {
  if (is_typing_ && key >= kEnter) {
    // A character ends with the bytes that continue it.
    while (key == kBackspace && !filter_.empty() && (filter_.back() & 0xc0) == 0x80)
      filter_.pop_back();
    if (key == kBackspace && !filter_.empty()) filter_.pop_back();
    if (key == kEscape) filter_.clear();
    is_typing_ = key == kBackspace;
  } else if (key == kUp || key == kDown) {
    Move(key == kUp ? -1 : 1);
  } else if (key == kPageUp || key == kPageDown) {
    Move(static_cast<ptrdiff_t>(page_) * (key == kPageUp ? -1 : 1));
  } else if ((key == kLeft || key == kRight) && profile_ && view_.callers_of.empty()) {
    const CountColumns columns = TopColumns(*profile_, view_, histogram_);
    const size_t count = std::max<size_t>(columns.size(), 1);
    sorted_by_ =
        (sorted_by_.value_or(columns.value_column()) + (key == kLeft ? count - 1 : 1)) % count;
    selected_.clear();
  } else if (key == kEnter && view_.callers_of.empty() && view_.SortsBy(SortKey::kSymbol)) {
    Move(0);
    if (selected_.empty()) return;
    view_.callers_of = selected_[std::ranges::find(view_.sort, SortKey::kSymbol, &SortKey::kind) -
                                 view_.sort.begin()];
    first_caller_line_ = 0;
  } else if (key != kEnter) {
    (view_.callers_of.empty() ? filter_ : view_.callers_of).clear();
  }
}

void TopScreen::Type(StringView character) {
  if (is_typing_) {
    filter_ += Printable(character);
  } else if (character == "q" || character == "Q") {
    wants_to_quit_ = true;
  } else if (character == "/") {
    is_typing_ = true;
    view_.callers_of.clear();
    selected_.clear();
  } else if (character == " ") {
    is_paused_ = !is_paused_;
  } else if (character == "<" || character == ">") {
    Press(character == "<" ? kLeft : kRight);
  }
}

void TopScreen::DrawRows(size_t room, Picture& picture) {
  constexpr size_t kHeadings = 2;
  const std::vector<const HistogramRow*> rows = RowsInOrder();
  if (!profile_ || rows.empty()) {
    picture.lines.emplace_back(histogram_.rows.empty() ? "No samples." : "No row has that text.");
    return;
  }
  page_ = std::max(room, kHeadings + 1) - kHeadings;
  const size_t place = PlaceOf(selected_, rows);
  first_row_ = std::clamp(first_row_, std::max(place + 1, page_) - page_, place);
  CountColumns columns = TopColumns(*profile_, view_, histogram_);
  Table table = columns.NewTable(sorted_by_.value_or(columns.value_column()));
  const KeyColumns keys(view_.sort, histogram_.rows, table);
  const size_t count = std::min(page_, rows.size() - first_row_);
  for (const HistogramRow* row : std::span(rows).subspan(first_row_, count))
    table.AddRow(columns.CellsOf(row->self, row->with_callees, keys.CellsOf(*row)));
  const std::vector<std::string> lines = absl::StrSplit(table.Render(view_.width), '\n');
  picture.highlighted = picture.lines.size() + kHeadings + place - first_row_;
  picture.lines.insert(picture.lines.end(), lines.begin(),
                       lines.begin() + static_cast<ptrdiff_t>(kHeadings + count));
}

void TopScreen::DrawCallers(size_t room, Picture& picture) {
  if (!profile_) return;
  const std::vector<std::string> lines = absl::StrSplit(
      FormatCallers(*profile_, view_).value_or("\n" + view_.callers_of + " has no samples now."),
      '\n');
  page_ = std::max<size_t>(room, 1);
  first_caller_line_ = std::min(first_caller_line_, std::max(lines.size(), page_ + 1) - page_ - 1);
  picture.lines.insert(picture.lines.end(),
                       lines.begin() + static_cast<ptrdiff_t>(first_caller_line_ + 1), lines.end());
}

std::string TopScreen::BottomLine() const {
  if (is_typing_) return "Filter: " + filter_ + "_   Enter keeps it, Esc drops it";
  if (!view_.callers_of.empty()) return "↑↓ scroll  Esc back  Space pause  q quit";
  return absl::StrCat(
      filter_.empty() ? "" : "Filter: " + filter_ + " (Esc drops it)  ", "←→ sort  ↑↓ choose  ",
      view_.SortsBy(SortKey::kSymbol) ? "Enter callers  " : "", "/ filter  Space pause  q quit");
}

TopScreen::Picture TopScreen::Draw(size_t width, size_t height) {
  view_.width = std::max<size_t>(width, 1);
  Picture picture;
  if (profile_) {
    picture.lines = {absl::StrFormat("%sThe last %.3g s of %s, %s", is_paused_ ? "PAUSED  " : "",
                                     static_cast<double>(profile_->duration_ns) / 1e9,
                                     NameOf(profile_->target), profile_->sampling),
                     std::string(absl::StripTrailingAsciiWhitespace(TargetLine(*profile_, view_))),
                     profile_->warnings.empty() ? "" : "Warning: " + profile_->warnings.back()};
    const size_t room = height - std::min(height, picture.lines.size() + 1);
    view_.callers_of.empty() ? DrawRows(room, picture) : DrawCallers(room, picture);
  } else {
    picture.lines = {"Sampling..."};
  }
  picture.lines.resize(std::max<size_t>(height, 1));
  picture.lines.back() = BottomLine();
  return picture;
}

}  // namespace pmuagent
