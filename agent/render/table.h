// Aligns text in columns for a terminal. Every text report uses it.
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

  void AddColumn(std::string heading, Alignment alignment);
  size_t column_count() const { return alignments_.size(); }

  // Rows of spans are drawn in the order in which they were added.
  void AddSpans(std::vector<Span> spans) { spans_.push_back(std::move(spans)); }
  void AddRow(std::vector<std::string> cells) { rows_.push_back(std::move(cells)); }

  std::string Render() const;

 private:
  std::vector<size_t> Widths() const;

  std::vector<Alignment> alignments_;
  std::vector<std::vector<Span>> spans_;
  std::vector<std::vector<std::string>> rows_{1};  // The headings come first.
};

}  // namespace pmuagent
