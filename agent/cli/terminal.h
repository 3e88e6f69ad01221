// The full screen of `top`, on ncurses. One thread makes it, uses it and destroys it.
#pragma once

#include <memory>

#include "agent/base/fd.h"
#include "agent/render/text/top_screen.h"

struct screen;

namespace pmuagent {

class Terminal {
 public:
  // What is logged from now on appears when the terminal has been given back.
  static absl::StatusOr<std::unique_ptr<Terminal>> Open();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal();

  static void Draw(TopScreen& top);
  // Waits a moment for a key, and gives it to the screen. Returns whether there was one.
  static bool PassKey(TopScreen& top);

 private:
  explicit Terminal(screen* curses) : curses_(curses) {}

  screen* curses_;
  Fd real_stderr_;
  Fd held_log_;
};

}  // namespace pmuagent
