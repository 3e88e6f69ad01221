// What `top` shows, and what its keys do. It knows no terminal: it takes profiles and keys, and
// returns lines. Only the screen's thread uses it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/profile/analysis/histogram.h"
#include "agent/profile/view/view.h"

namespace pmuagent {

class TopScreen {
 public:
  enum Key { kUp, kDown, kLeft, kRight, kPageUp, kPageDown, kEnter, kEscape, kBackspace };

  struct Picture {
    std::vector<std::string> lines;  // As many as the screen has.
    std::optional<size_t> highlighted;
  };

  explicit TopScreen(View view) : view_(std::move(view)) {}

  // It is ignored while the screen is paused.
  void Show(Profile profile);
  void Press(Key key);
  // One character, in UTF-8.
  void Type(StringView character);
  Picture Draw(size_t width, size_t height);

  bool wants_to_quit() const { return wants_to_quit_; }

 private:
  std::vector<const HistogramRow*> RowsInOrder() const;
  void DrawRows(size_t room, Picture& picture);
  void DrawCallers(size_t room, Picture& picture);
  std::string BottomLine() const;
  void Move(ptrdiff_t lines);

  View view_;
  std::optional<Profile> profile_;
  Histogram histogram_;
  std::optional<size_t> sorted_by_;  // A column; that of --value until a key has been pressed.
  std::string filter_;
  // The selection follows its row while the order changes. It is empty until it has been moved.
  std::vector<std::string> selected_;
  size_t first_row_ = 0;
  size_t first_caller_line_ = 0;
  size_t page_ = 1;
  bool is_typing_ = false;
  bool is_paused_ = false;
  bool wants_to_quit_ = false;
};

}  // namespace pmuagent
