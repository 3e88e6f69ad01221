#include "agent/plan/events/syntax.h"

#include <algorithm>

#include <absl/strings/cord.h>
#include <absl/strings/numbers.h>

namespace pmuagent {
namespace {
constexpr char kPositionKey[] = "pmuagent/position";
}

absl::Status ErrorAt(size_t position, StringView message) {
  absl::Status error = UsageError(message);
  error.SetPayload(kPositionKey, absl::Cord(absl::StrCat(position)));
  return error;
}

absl::Status PointAtError(const absl::Status& error, StringView spec) {
  const auto payload = error.GetPayload(kPositionKey);
  size_t position = 0;
  if (!payload || !absl::SimpleAtoi(std::string(*payload), &position)) return error;
  constexpr size_t kContext = 40;
  position = std::min(position, spec.size());
  const size_t start = position - std::min(position, kContext);
  return UsageError("at column ", position + 1, " of '", start > 0 ? "..." : "",
                    spec.substr(start, position - start), "\u25b6", spec.substr(position, kContext),
                    position + kContext < spec.size() ? "..." : "", "': ", error.message());
}

}  // namespace pmuagent
