#pragma once

#include <string>

#include "agent/base/status.h"

namespace pmuagent {

bool IsGzipped(StringView bytes);
std::string Gzip(StringView bytes);

// The error's message is the cause alone.
absl::StatusOr<std::string> Gunzip(StringView bytes, size_t most_bytes);

}  // namespace pmuagent
