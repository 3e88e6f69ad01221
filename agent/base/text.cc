#include "agent/base/text.h"

#include <fnmatch.h>
#include <re2/re2.h>
#include <unictype.h>
#include <unistr.h>
#include <uniwidth.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <absl/time/time.h>

namespace pmuagent {
namespace {

const uint8_t* Utf8(StringView text) { return reinterpret_cast<const uint8_t*>(text.data()); }

size_t EditDistance(StringView a, StringView b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const bool same = absl::ascii_tolower(letter) == absl::ascii_tolower(b[j - 1]);
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (same ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

std::string Printable(StringView text) {
  constexpr uint32_t kUnsafe =
      UC_CATEGORY_MASK_Cc | UC_CATEGORY_MASK_Cf | UC_CATEGORY_MASK_Zl | UC_CATEGORY_MASK_Zp;
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const size_t plain =
        std::ranges::find_if_not(text, [](char byte) { return absl::ascii_isprint(byte); }) -
        text.begin();
    result.append(text.data(), plain);
    text.remove_prefix(plain);
    if (text.empty()) break;
    ucs4_t code = 0;
    const int length = u8_mbtouc(&code, Utf8(text), text.size());
    if (code == 0xfffd) {
      result += "\ufffd";
    } else if (uc_is_general_category_withtable(code, kUnsafe)) {
      result += '?';
    } else {
      result.append(text.data(), length);
    }
    text.remove_prefix(length);
  }
  return result;
}

std::string WideToUtf8(StringView text, size_t width) {
  std::string result;
  for (size_t at = 0; width >= 1 && width <= 4 && at + width <= text.size(); at += width) {
    ucs4_t code = 0;
    std::memcpy(&code, text.data() + at, width);
    std::array<uint8_t, 4> bytes{};
    result.append(bytes.begin(),
                  bytes.begin() + std::max(0, u8_uctomb(bytes.data(), code, bytes.size())));
  }
  return result;
}

size_t DisplayWidth(StringView text) { return u8_width(Utf8(text), text.size(), "UTF-8"); }

std::string SuggestNearest(StringView name, const std::vector<std::string>& candidates) {
  const std::string* nearest = nullptr;
  size_t least = std::max<size_t>(2, name.size() / 3) + 1;
  for (const std::string& candidate : candidates) {
    if (name.size() >= candidate.size() + least) continue;
    const size_t distance = EditDistance(name, candidate);
    if (distance < least) {
      least = distance;
      nearest = &candidate;
    }
  }
  return nearest == nullptr ? "" : absl::StrCat("; did you mean ", *nearest, "?");
}

bool NaturalLess(const std::string& a, const std::string& b) {
  return strverscmp(a.c_str(), b.c_str()) < 0;
}

bool MatchesGlob(const std::string& glob, const std::string& text) {
  return fnmatch(glob.c_str(), text.c_str(), 0) == 0;
}

bool IsGlob(StringView text) { return text.find_first_of("*?[") != StringView::npos; }

StringView BaseName(StringView path) { return path.substr(path.rfind('/') + 1); }

std::string WithoutSecretsOfUrls(std::string text) {
  static const RE2 user(R"((\w://)[^/?#\s]*@)");
  static const RE2 query(R"((\w://[^?#\s]*)[?#]\S*)");
  static const RE2 data(R"((?s)(\bdata:(?://)?[\w.+-]+)/[\w.+-]+[;,].*)");
  if (text.find('/') == std::string::npos || text.find(':') == std::string::npos) return text;
  RE2::GlobalReplace(&text, data, "\\1");
  RE2::GlobalReplace(&text, user, "\\1");
  RE2::GlobalReplace(&text, query, "\\1");
  return text;
}

absl::StatusOr<uint64_t> ParseDurationNs(StringView text) {
  std::string clean =
      absl::StrReplaceAll(absl::AsciiStrToLower(absl::StripAsciiWhitespace(text)), {{" ", ""}});
  if (!clean.empty() && !absl::ascii_isalpha(clean.back())) clean += 's';
  // Abseil knows no days.
  const int hours_each = absl::EndsWith(clean, "d") ? 24 : 1;
  if (hours_each != 1) clean.back() = 'h';
  absl::Duration duration;
  if (!absl::ParseDuration(clean, &duration) || (duration *= hours_each) < absl::ZeroDuration() ||
      duration < absl::Milliseconds(1) || duration > absl::Hours(24 * 365)) {
    return UsageError(
        "'", text, "' is not a time between 1 ms and a year; write it like 30, 1.5, 500ms or 2m");
  }
  return absl::ToInt64Nanoseconds(duration);
}

absl::StatusOr<uint64_t> ParseTimeNs(StringView text, uint64_t now_ns) {
  const std::string clean = absl::AsciiStrToUpper(absl::StripAsciiWhitespace(text));
  if (clean == "NOW") return now_ns;
  for (const char* format : {"%Y-%m-%dT%H:%M:%E*S%Ez", "%Y-%m-%d %H:%M:%E*S%Ez"}) {
    if (absl::Time time; absl::ParseTime(format, clean, &time, nullptr)) {
      return std::max<int64_t>(absl::ToUnixNanos(time), 0);
    }
  }
  const absl::StatusOr<uint64_t> ago = ParseDurationNs(absl::StripSuffix(clean, "AGO"));
  if (ago.ok()) return now_ns - std::min(now_ns, *ago);
  return UsageError("'", text,
                    "' is not a time; write how long ago, like 10m or 2d, or a date with ",
                    "its zone, like 2026-01-31T14:05:00Z");
}

std::string FormatTimeNs(uint64_t time_ns) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::FromUnixNanos(static_cast<int64_t>(time_ns)),
                          absl::UTCTimeZone());
}

}  // namespace pmuagent
