#include "agent/formats/codecs/window_name.h"

#include <re2/re2.h>

#include <absl/time/time.h>

namespace pmuagent {

std::string WindowFileName(uint64_t start_ns, const char* ending) {
  return absl::FormatTime("%Y%m%dT%H%M%E6SZ", absl::FromUnixNanos(static_cast<int64_t>(start_ns)),
                          absl::UTCTimeZone()) +
         ending;
}

std::optional<uint64_t> StartOfWindowFile(const std::string& name) {
  static const RE2 pattern(R"((\d{8}T\d{6}\.\d{6}Z)\.(?:pb\.gz|pack))");
  std::string text;
  absl::Time start;
  if (!RE2::FullMatch(name, pattern, &text) ||
      !absl::ParseTime("%E4Y%m%dT%H%M%E*SZ", text, &start, nullptr))
    return std::nullopt;
  return absl::ToUnixNanos(start);
}

}  // namespace pmuagent
