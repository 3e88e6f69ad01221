// Recognises a CPython binary, and knows where each version keeps its frames. It runs in the
// sandbox, once for each new binary.
#pragma once

#include <optional>

#include "agent/base/status.h"
#include "agent/target/elf/binary.h"
#include "agent/target/runtimes/cpython/shared.h"

namespace pmuagent {

// Nothing if the binary is no CPython interpreter, and an error if it is one that we cannot read.
std::optional<absl::StatusOr<pa_python_layout>> FindPythonLayout(const Binary& binary);

}  // namespace pmuagent
