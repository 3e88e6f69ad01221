// Learns where a JVM keeps things from VMStructs, the table of its own fields that it exports for
// debuggers. The table is filled in as the library loads, so it is read from the process. The files
// and the memory are read in the sandbox.
#pragma once

#include "agent/target/runtimes/hotspot/shared.h"
#include "agent/target/runtimes/runtime.h"

namespace pmuagent {

bool IsNamedLikeHotSpot(StringView file_name);

// The result holds the addresses of the tables, for the next function.
std::optional<absl::StatusOr<pa_runtime_layout>> RecognizeHotSpot(const Binary& binary);

// The result holds a pa_hotspot_layout.
absl::StatusOr<pa_runtime_layout> ReadHotSpotLayout(const pa_runtime_layout& of_binary,
                                                    uint64_t base, ProcessMemory& memory);

}  // namespace pmuagent
