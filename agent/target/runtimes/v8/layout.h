// Learns where V8 keeps things from the constants that it exports for post-mortem debuggers. The
// files and the memory are read in the sandbox.
#pragma once

#include "agent/target/runtimes/runtime.h"
#include "agent/target/runtimes/v8/shared.h"

namespace pmuagent {

bool IsNamedLikeNode(StringView file_name);

std::optional<absl::StatusOr<pa_runtime_layout>> RecognizeV8(const Binary& binary);

// Adds where the builtins are. The result holds a pa_v8_layout.
absl::StatusOr<pa_runtime_layout> ReadV8Layout(const pa_runtime_layout& of_binary, uint64_t base,
                                               ProcessMemory& memory);

}  // namespace pmuagent
