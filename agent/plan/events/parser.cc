#include "agent/plan/events/parser.h"

#include <algorithm>
#include <charconv>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

namespace pmuagent {
namespace {

class Parser {
 public:
  explicit Parser(StringView text) : text_(text) {}

  absl::StatusOr<std::vector<GroupSyntax>> EventList() {
    std::vector<GroupSyntax> groups;
    do {
      ASSIGN_OR_RETURN(groups.emplace_back(), Group());
    } while (Take(','));
    if (!AtEnd()) return Unexpected("a comma");
    return groups;
  }

  absl::StatusOr<std::vector<Term>> Terms() {
    std::vector<Term> terms;
    if (AtEnd() || Peek() == '/') return terms;
    do {
      Term& term = terms.emplace_back(Term{.key = TakeWord("@")});
      if (term.key.text.empty()) return Unexpected("a term");
      if (Take('=')) {
        ASSIGN_OR_RETURN(term.value, TermValue());
      }
    } while (Take(','));
    return terms;
  }

  bool AtEnd() {
    Peek();
    return position_ == text_.size();
  }

  absl::Status Unexpected(StringView wanted) {
    const std::string found =
        AtEnd() ? "the end" : absl::StrCat("'", text_.substr(position_, 1), "'");
    return ErrorAt(position_, absl::StrCat("expected ", wanted, " but found ", found));
  }

 private:
  char Peek() {
    while (position_ < text_.size() && absl::ascii_isspace(text_[position_])) ++position_;
    return position_ < text_.size() ? text_[position_] : '\0';
  }

  bool Take(char wanted) {
    if (Peek() != wanted) return false;
    ++position_;
    return true;
  }

  Word TakeWord(StringView extra_characters = "") {
    Peek();
    const size_t start = position_;
    while (position_ < text_.size() && (absl::ascii_isalnum(text_[position_]) ||
                                        absl::StrContains("_.-*?[]!", text_[position_]) ||
                                        absl::StrContains(extra_characters, text_[position_]))) {
      ++position_;
    }
    return {std::string(text_.substr(start, position_ - start)), start};
  }

  std::string TextSince(size_t start) const {
    return std::string(absl::StripAsciiWhitespace(text_.substr(start, position_ - start)));
  }

  static bool LooksLikeModifiers(StringView word) {
    return word.find_first_not_of(kModifierLetters) == StringView::npos;
  }

  static absl::StatusOr<Modifiers> ToModifiers(const Word& word) {
    for (size_t i = 0; i < word.text.size(); ++i) {
      const std::string letter = word.text.substr(i, 1);
      if (!LooksLikeModifiers(letter)) {
        return ErrorAt(word.position + i, absl::StrCat("'", letter, "' is not a modifier; use ",
                                                       kModifierLetters, " (case matters)"));
      }
      if (letter != "p" && word.text.find(letter) < i) {
        return ErrorAt(word.position + i,
                       absl::StrCat("the modifier '", letter, "' is repeated; give it once"));
      }
    }
    return Modifiers{word.text, word.position};
  }

  absl::StatusOr<GroupSyntax> Group() {
    const Word name = TakeWord();
    const char opening = Peek();
    GroupSyntax group;
    group.braced = opening == '{' || opening == '<';
    if (group.braced) {
      group.name = name.text;
      RETURN_IF_ERROR(Members(group, opening == '{' ? '}' : '>'));
    } else {
      position_ = name.position;
      ASSIGN_OR_RETURN(group.members.emplace_back(), Event());
    }
    group.text = TextSince(name.position);
    return group;
  }

  absl::Status Members(GroupSyntax& group, char closing) {
    const size_t opening = position_++;
    if (Peek() == closing) return ErrorAt(opening, "the group is empty; name its events");
    do {
      ASSIGN_OR_RETURN(group.members.emplace_back(), Event());
    } while (Take(','));
    if (!Take(closing)) {
      return Unexpected(absl::StrCat("a comma or the closing '", StringView(&closing, 1), "'"));
    }
    if (!Take(':')) return absl::OkStatus();
    ASSIGN_OR_RETURN(group.modifiers, ToModifiers(TakeWord()));
    return group.modifiers.letters.empty() ? Unexpected("modifiers") : absl::OkStatus();
  }

  absl::StatusOr<EventSyntax> Event() {
    EventSyntax event{.name = TakeWord()};
    if (event.name.text.empty()) return Unexpected("an event");
    const std::string kind = absl::AsciiStrToLower(event.name.text);
    if (kind == "mem" && Take(':')) {
      ASSIGN_OR_RETURN(event.breakpoint, Breakpoint());
    } else if ((kind == "uprobe" || kind == "usdt" || kind == "kprobe") && Take(':')) {
      ASSIGN_OR_RETURN(event.probe, Probe(kind));
    } else {
      Qualifiers(event);
    }
    if (Take('/')) {
      ASSIGN_OR_RETURN(event.terms, Terms());
      if (!Take('/')) return Unexpected("a comma or the closing '/'");
      if (Peek() == ':') {
        return ErrorAt(position_, "modifiers follow the closing '/' directly; remove the colon");
      }
    }
    event.bare_text = TextSince(event.name.position);
    if (!absl::StrContains(event.bare_text, '\'')) {
      std::erase_if(event.bare_text, absl::ascii_isspace);
    }
    if (event.terms || Take(':')) {
      ASSIGN_OR_RETURN(event.modifiers, ToModifiers(TakeWord()));
    }
    event.text = TextSince(event.name.position);
    return event;
  }

  // Stops before a last `:word` that could be modifiers.
  void Qualifiers(EventSyntax& event) {
    for (size_t colon = position_; Take(':'); colon = position_) {
      Word word = TakeWord("=");
      if (LooksLikeModifiers(word.text) && Peek() != ':' && Peek() != '/') {
        position_ = colon;
        return;
      }
      event.qualifiers.push_back(std::move(word));
    }
  }

  // A name may hold `::` and, in Go, slashes. A slash begins the terms if a `=` follows its word.
  std::string TakeProbeName() {
    Peek();
    const size_t start = position_;
    for (; position_ < text_.size(); ++position_) {
      const StringView rest = text_.substr(position_);
      if (absl::StartsWith(rest, "::")) {
        ++position_;
      } else if (rest[0] == '/'
                     ? absl::StartsWith(
                           rest.substr(std::min(rest.find_first_of("=/,:.", 1), rest.size())), "=")
                     : absl::StrContains(",:{}<>", rest[0]) || !absl::ascii_isgraph(rest[0])) {
        break;
      }
    }
    return TextSince(start);
  }

  absl::StatusOr<ProbeSyntax> Probe(const std::string& kind) {
    ProbeSyntax probe{kind};
    if (kind != "kprobe") {
      const size_t start = position_;
      position_ = std::min(text_.find_first_of(":,", start), text_.size());
      probe.binary = TextSince(start);
      if (probe.binary.empty() || !Take(':'))
        return Unexpected(kind == "usdt" ? "BINARY:PROVIDER:NAME" : "BINARY:FUNCTION");
    }
    if (kind == "usdt") {
      probe.name = TakeProbeName() + ":";
      if (!Take(':')) return Unexpected("a colon and the probe's name");
    }
    const std::string name = TakeProbeName();
    if (name.empty()) return Unexpected("a name");
    probe.name += name;
    return probe;
  }

  absl::StatusOr<BreakpointSyntax> Breakpoint() {
    BreakpointSyntax breakpoint;
    ASSIGN_OR_RETURN(breakpoint.address, ParseNumber(TakeWord()));
    size_t mark = position_;
    if (Take('/') && absl::ascii_isdigit(Peek())) {
      ASSIGN_OR_RETURN(breakpoint.length, ParseNumber(TakeWord()));
      mark = position_;
    }
    position_ = mark;
    if (Take(':')) {
      const Word word = TakeWord();
      if (!word.text.empty() && word.text.find_first_not_of("rwx") == std::string::npos) {
        breakpoint.access = word;
        mark = position_;
      }
    }
    position_ = mark;
    return breakpoint;
  }

  absl::StatusOr<Word> TermValue() {
    if (!Take('\'')) {
      Word value = TakeWord(":");
      if (value.text.empty()) return Unexpected("a value");
      return value;
    }
    const size_t start = position_;
    const size_t end = text_.find('\'', start);
    if (end == StringView::npos) return ErrorAt(start - 1, "the quote is not closed; add a '");
    if (end == start) return ErrorAt(start - 1, "the value is empty; write one between the quotes");
    position_ = end + 1;
    return Word{std::string(text_.substr(start, end - start)), start};
  }

  StringView text_;
  size_t position_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<GroupSyntax>> ParseEventList(StringView spec) {
  if (spec.size() > kMaxSpecBytes) {
    return UsageError("the event list is longer than ", kMaxSpecBytes, " bytes; name fewer events");
  }
  return Parser(spec).EventList();
}

absl::StatusOr<std::vector<Term>> ParseTerms(StringView text) {
  Parser parser(text);
  ASSIGN_OR_RETURN(std::vector<Term> terms, parser.Terms());
  if (!parser.AtEnd()) return parser.Unexpected("a comma");
  return terms;
}

absl::StatusOr<uint64_t> ParseNumber(const Word& word) {
  const bool hexadecimal = absl::StartsWithIgnoreCase(word.text, "0x");
  const char* end = word.text.data() + word.text.size();
  uint64_t value = 0;
  const auto result =
      std::from_chars(word.text.data() + (hexadecimal ? 2 : 0), end, value, hexadecimal ? 16 : 10);
  if (result.ec == std::errc::result_out_of_range) {
    return ErrorAt(word.position, "the number is wider than 64 bits; use a smaller one");
  }
  if (result.ec != std::errc() || result.ptr != end) {
    return ErrorAt(
        word.position,
        absl::StrCat("'", word.text, "' is not an unsigned number; write it like 60 or 0x3c"));
  }
  return value;
}

}  // namespace pmuagent
