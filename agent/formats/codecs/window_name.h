// The names of the files in a spool. The daemon writes them, and `report` picks files by them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace pmuagent {

// A daemon's window is stored under the time of its start: `20260131T140500.000000Z.pb.gz`. A pack
// is named after its first window.

inline constexpr char kWindowEnding[] = ".pb.gz";
inline constexpr char kPackEnding[] = ".pack";

std::string WindowFileName(uint64_t start_ns, const char* ending = kWindowEnding);
// Of a window or a pack, to the microsecond. Nothing for any other name.
std::optional<uint64_t> StartOfWindowFile(const std::string& name);

}  // namespace pmuagent
