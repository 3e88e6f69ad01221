// Runs a job in a short-lived child process. `report` uses it to read DWARF; a recording has the
// sandbox for that instead.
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

// Lets an isolated job open files of our own choice, while a library still cannot.
void WithOpeningAllowed(const std::function<void()>& open_files);

// The calling process can allocate only this much more.
void LimitFurtherMemory(uint64_t bytes);

}  // namespace pmuagent
