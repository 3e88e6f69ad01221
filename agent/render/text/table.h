// Aligns text in columns for a terminal.
#pragma once

#include <string>
#include <vector>

namespace pmuagent {

// Columns of text, under any number of rows of headings that span several columns.
class Table {
 public:
  enum Alignment { kLeft, kRight };

  struct Span {
    std::string title;
    size_t first_column = 0;
    size_t column_count = 0;
  };

  // On a narrow terminal, columns are left out from the lowest importance up. The last column holds
  // the names, and always stays.
  static constexpr int kEssential = 100;
  void AddColumn(std::string heading, Alignment alignment, int importance = kEssential);
  size_t column_count() const { return alignments_.size(); }

  // Rows of spans are drawn in the order in which they were added.
  void AddSpans(std::vector<Span> spans) { spans_.push_back(std::move(spans)); }
  void AddRow(std::vector<std::string> cells) { rows_.push_back(std::move(cells)); }

  // Source code is wider than a name, and means nothing once it is shortened.
  void EndWithCode() { ends_with_code_ = true; }

  // With a width, names are shortened too, and a last line says if columns are left out.
  std::string Render(size_t width = 0) const;

 private:
  std::vector<size_t> Widths() const;
  void RemoveColumn(size_t column);
  // Returns the headings that it has left out.
  std::vector<std::string> FitInto(size_t width);

  bool ends_with_code_ = false;
  std::vector<Alignment> alignments_;
  std::vector<int> importances_;
  std::vector<std::vector<Span>> spans_;
  std::vector<std::vector<std::string>> rows_{1};  // The headings come first.
};

}  // namespace pmuagent
