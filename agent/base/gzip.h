// Packs and unpacks gzip and zlib data, for stored profiles and compressed ELF sections. It keeps
// no state, so any thread may call it.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "agent/base/status.h"

namespace pmuagent {

bool IsGzipped(StringView bytes);
enum class GzipEffort { kQuick = 2, kSmall = 6 };
std::string Gzip(StringView bytes, GzipEffort effort = GzipEffort::kQuick);
// Unpacks zlib's format, if it fills `output` exactly.
bool InflateInto(StringView bytes, std::span<char> output);

// The error's message is the cause alone.
absl::StatusOr<std::string> Gunzip(StringView bytes,
                                   const std::function<size_t(StringView start)>& limit_of);
inline absl::StatusOr<std::string> Gunzip(StringView bytes, size_t most_bytes) {
  return Gunzip(bytes, [=](StringView) { return most_bytes; });
}

}  // namespace pmuagent
