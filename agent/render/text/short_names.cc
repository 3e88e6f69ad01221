#include "agent/render/text/short_names.h"

#include <re2/re2.h>

#include <vector>

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "agent/base/text.h"

namespace pmuagent {
namespace {

constexpr StringView kEllipsis = "…";

bool EndsInOperator(StringView start) {
  static const RE2 ending(R"(operator ?[-<>=]*$)");
  constexpr size_t kLongest = 12;
  const StringView end = start.substr(start.size() - std::min(start.size(), kLongest));
  return RE2::PartialMatch(std::string(end), ending);
}

// Replaces what stands within more than `most_depth` pairs of the brackets.
std::string WithoutBrackets(StringView name, char open, char close, int most_depth) {
  std::string kept;
  int depth = 0;
  for (size_t place = 0; place < name.size(); ++place) {
    const char letter = name[place];
    const StringView before = name.substr(0, place);
    // A bracket after a space holds an interpreted function's file, or is no bracket.
    const bool opens = letter == open && place != 0 && !absl::EndsWith(before, " ") &&
                       !absl::EndsWith(before, ".") && !(open == '<' && EndsInOperator(before));
    const bool closes = letter == close && depth > 0 && !absl::EndsWith(before, "-");
    if (closes) --depth;
    if (depth <= most_depth) kept += letter;
    if ((opens || (letter == open && open == '(' && depth > 0)) && ++depth == most_depth + 1 &&
        !absl::StartsWith(name.substr(place + 1), {&close, 1}))
      absl::StrAppend(&kept, kEllipsis);
  }
  return depth == 0 ? kept : std::string(name);
}

std::string WithoutMiddle(StringView name, size_t width) {
  std::vector<StringView> letters;
  for (size_t start = 0, end = 1; start < name.size(); ++end) {
    if (end != name.size() && (name[end] & 0xc0) == 0x80) continue;
    letters.push_back(name.substr(start, end - start));
    start = end;
  }
  size_t room = width - std::min<size_t>(width, 1);
  auto front = letters.begin();
  auto back = letters.end();
  for (bool takes_front = false; front != back; takes_front = !takes_front) {
    const size_t needed = DisplayWidth(takes_front ? *front : back[-1]);
    if (needed > room) break;
    room -= needed;
    takes_front ? ++front : --back;
  }
  return absl::StrCat(absl::StrJoin(letters.begin(), front, ""), kEllipsis,
                      absl::StrJoin(back, letters.end(), ""));
}

}  // namespace

std::string ShortName(StringView name, size_t width) {
  static const RE2 outermost_scope(R"(^…?(?:\(anonymous namespace\)|[\w$]+(?:<…>)?)(?:::|[./]))");
  static const RE2 has_two_scopes(R"(^[^ ]*(?:::|[./])[^ ]*(?:::|[./]))");
  std::string text(name);
  const auto fits = [&] { return DisplayWidth(text) <= width; };
  if (!fits()) text = WithoutBrackets(text, '(', ')', 0);
  for (int depth = 2; depth >= 0 && !fits(); --depth) text = WithoutBrackets(text, '<', '>', depth);
  constexpr int kMostScopes = 32;
  for (int scope = 0; scope < kMostScopes && !fits() && RE2::PartialMatch(text, has_two_scopes);
       ++scope)
    RE2::Replace(&text, outermost_scope, std::string(kEllipsis));
  return fits() ? text : WithoutMiddle(text, width);
}

std::string WrapLines(StringView text, size_t width) {
  if (width == 0) return std::string(text);
  std::vector<std::string> lines;
  for (const StringView line : absl::StrSplit(text, '\n')) {
    lines.emplace_back();
    StringView space;
    for (const StringView word : absl::StrSplit(line, ' ')) {
      if (!space.empty() && DisplayWidth(lines.back()) + 1 + DisplayWidth(word) > width)
        lines.emplace_back(" ");
      absl::StrAppend(&lines.back(), std::exchange(space, " "), word);
    }
  }
  return absl::StrJoin(lines, "\n");
}

}  // namespace pmuagent
