// The names of the files in a spool. The daemon writes them, and `report` picks files by them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace pmuagent {

// A daemon's window is stored under the time of its start: `20260131T140500.000000Z.pb.gz`.

inline constexpr char kWindowEnding[] = ".pb.gz";

std::string WindowFileName(uint64_t start_ns);
// To the microsecond. Nothing for any other name.
std::optional<uint64_t> StartOfWindowFile(const std::string& name);

}  // namespace pmuagent
