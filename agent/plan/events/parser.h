// Parses the text of --events. It looks up no name.
#pragma once

#include <cstdint>
#include <vector>

#include "agent/base/status.h"
#include "agent/plan/events/syntax.h"

namespace pmuagent {

inline constexpr size_t kMaxSpecBytes = 16384;
inline constexpr StringView kModifierLetters = "ukhIGHpPSDWebR";

// perf's event grammar, with `<a,b>` for `{a,b}`. Errors come from ErrorAt.
absl::StatusOr<std::vector<GroupSyntax>> ParseEventList(StringView spec);

// The inside of `pmu/.../`, which is also the content of an alias file.
absl::StatusOr<std::vector<Term>> ParseTerms(StringView text);

// Decimal, even with leading zeroes, or hexadecimal after 0x.
absl::StatusOr<uint64_t> ParseNumber(const Word& word);

}  // namespace pmuagent
