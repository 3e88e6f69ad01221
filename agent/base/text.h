// Makes text safe to show, and parses and formats durations, sizes and times. It keeps no state, so
// any thread may call it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/base/status.h"

namespace pmuagent {

// Valid UTF-8 that a terminal shows as it is: control characters, line separators and direction
// overrides become `?`, and invalid bytes U+FFFD.
std::string Printable(StringView text);

// From code points of `width` bytes each, which is 1, 2 or 4. Surrogates are left out.
std::string WideToUtf8(StringView text, size_t width);

// The number of terminal columns that Printable text takes.
size_t DisplayWidth(StringView text);

// "; did you mean X?" for the candidate nearest to `name`, or nothing if none is near.
std::string SuggestNearest(StringView name, const std::vector<std::string>& candidates);

// Orders runs of digits by their value, so that `imc_2` comes before `imc_10`.
bool NaturalLess(const std::string& a, const std::string& b);

bool MatchesGlob(const std::string& glob, const std::string& text);
bool IsGlob(StringView text);

StringView BaseName(StringView path);

// The URLs in a text lose their users, passwords, queries and fragments, and `data:` its content.
std::string WithoutSecretsOfUrls(std::string text);

// `30`, `1.5`, `500ms`, `2m`, in nanoseconds.
absl::StatusOr<uint64_t> ParseDurationNs(StringView text);

// `10m` before `now_ns`, or RFC 3339; in nanoseconds since 1970.
absl::StatusOr<uint64_t> ParseTimeNs(StringView text, uint64_t now_ns);

// RFC 3339 in UTC, to the second.
std::string FormatTimeNs(uint64_t time_ns);

}  // namespace pmuagent
