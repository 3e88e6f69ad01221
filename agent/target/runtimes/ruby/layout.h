// Finds how to read a build of CRuby: its version's offsets, and the places in its binary that it
// does not export. It runs in the sandbox.
#pragma once

#include "agent/target/runtimes/ruby/shared.h"
#include "agent/target/runtimes/runtime.h"

namespace pmuagent {

bool IsNamedLikeRuby(StringView file_name);

// The result holds a pa_ruby_layout.
std::optional<absl::StatusOr<pa_runtime_layout>> RecognizeRuby(const Binary& binary);

}  // namespace pmuagent
