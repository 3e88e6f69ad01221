// An event list as it was written, before any name has been looked up. The parser makes it and the
// planner reads it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/status.h"

namespace pmuagent {

// A piece of the event list, which an error can point at.
struct Word {
  std::string text;
  size_t position = 0;
};

struct Modifiers {
  std::string letters;
  size_t position = 0;

  bool Has(char letter) const { return letters.find(letter) != std::string::npos; }
};

struct Term {
  Word key;
  std::optional<Word> value;
};

struct BreakpointSyntax {
  uint64_t address = 0;
  std::optional<uint64_t> length;
  Word access;
};

// `uprobe:BINARY:FUNCTION`, `usdt:BINARY:PROVIDER:NAME` or `kprobe:FUNCTION`.
struct ProbeSyntax {
  std::string kind;  // In lower case.
  std::string binary;
  std::string name;
};

// `name`, `name/terms/`, `system:event`, `mem:...` or a probe, with modifiers.
struct EventSyntax {
  std::string text;       // As typed.
  std::string bare_text;  // Without modifiers and white space.
  Word name;
  std::vector<Word> qualifiers;  // What follows colons: a tracepoint's name, or unit masks.
  std::optional<std::vector<Term>> terms;
  std::optional<BreakpointSyntax> breakpoint;
  std::optional<ProbeSyntax> probe;
  Modifiers modifiers;
};

struct GroupSyntax {
  std::string text;
  std::string name;
  bool braced = false;
  std::vector<EventSyntax> members;
  Modifiers modifiers;
};

// An error about the text at `position`. PointAtError turns it into a message that shows the place.
absl::Status ErrorAt(size_t position, StringView message);
absl::Status PointAtError(const absl::Status& error, StringView spec);

}  // namespace pmuagent
