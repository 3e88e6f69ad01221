#include "agent/cli/terminal.h"

#define NCURSES_NOMACROS
#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <unistd.h>

#include <clocale>
#include <map>

#include "agent/base/files.h"
#include "agent/base/text.h"

namespace pmuagent {

absl::StatusOr<std::unique_ptr<Terminal>> Terminal::Open() {
  // Names are UTF-8, whatever the user's locale.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  SCREEN* curses = newterm(nullptr, stdout, stdin);
  if (curses == nullptr)
    return Failure("cannot draw on this terminal; set TERM to its type, such as xterm");
  std::unique_ptr<Terminal> terminal(new Terminal(curses));
  cbreak();
  noecho();
  curs_set(0);
  keypad(stdscr, true);
  set_escdelay(50);
  wtimeout(stdscr, 100);
  if (isatty(STDERR_FILENO) != 0) {
    terminal->real_stderr_ = Fd(dup(STDERR_FILENO));
    terminal->held_log_ = MemoryFile("");
    dup2(terminal->held_log_.get(), STDERR_FILENO);
  }
  return terminal;
}

Terminal::~Terminal() {
  endwin();
  delscreen(curses_);
  if (!real_stderr_.valid()) return;
  dup2(real_stderr_.get(), STDERR_FILENO);
  WriteAll(STDERR_FILENO, ReadAt(held_log_, 0, StatusOf(held_log_).st_size));
}

void Terminal::Draw(TopScreen& top) {
  const int width = getmaxx(stdscr);
  const TopScreen::Picture picture = top.Draw(width, getmaxy(stdscr));
  werase(stdscr);
  for (int row = 0; row < std::ssize(picture.lines); ++row) {
    // What is too long runs into the next row, so each row is cleared before it is drawn.
    wmove(stdscr, row, 0);
    wclrtobot(stdscr);
    waddstr(stdscr, picture.lines[row].c_str());
    if (picture.highlighted == row) mvwchgat(stdscr, row, 0, width, A_REVERSE, 0, nullptr);
  }
  wrefresh(stdscr);
}

bool Terminal::PassKey(TopScreen& top) {
  constexpr wint_t kControlL = '\f';
  static const std::map<wint_t, TopScreen::Key> special_keys = {
      {KEY_UP, TopScreen::kUp},        {KEY_DOWN, TopScreen::kDown},
      {KEY_LEFT, TopScreen::kLeft},    {KEY_RIGHT, TopScreen::kRight},
      {KEY_PPAGE, TopScreen::kPageUp}, {KEY_NPAGE, TopScreen::kPageDown},
      {KEY_ENTER, TopScreen::kEnter},  {KEY_BACKSPACE, TopScreen::kBackspace}};
  static const std::map<wint_t, TopScreen::Key> control_characters = {
      {'\n', TopScreen::kEnter},
      {'\033', TopScreen::kEscape},
      {'\b', TopScreen::kBackspace},
      {'\177', TopScreen::kBackspace}};
  wint_t key = 0;
  const int kind = wget_wch(stdscr, &key);
  if (kind == ERR) return false;
  const auto& named = kind == KEY_CODE_YES ? special_keys : control_characters;
  if (named.contains(key)) {
    top.Press(named.at(key));
  } else if (kind == OK && key == kControlL) {
    clearok(stdscr, true);
  } else if (kind == OK) {
    top.Type(WideToUtf8({reinterpret_cast<const char*>(&key), sizeof(key)}, sizeof(key)));
  }
  return true;
}

}  // namespace pmuagent
