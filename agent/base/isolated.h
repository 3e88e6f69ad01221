#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace pmuagent {

// Runs `job` in a child process that can open no file and has limited time and memory, and returns
// its result; nothing if it crashed or passed a limit. For libraries that parse untrusted data.
std::optional<std::string> RunIsolated(const std::function<std::string()>& job, unsigned seconds,
                                       uint64_t memory_bytes);

}  // namespace pmuagent
