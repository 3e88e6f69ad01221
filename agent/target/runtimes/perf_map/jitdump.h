// Parses the jitdump format, in which Wasmtime, V8, LLVM and others tell perf of their code. It
// runs in the sandbox.
#pragma once

#include <vector>

#include "agent/base/status.h"
#include "agent/target/runtimes/perf_map/jit_symbols.h"

namespace pmuagent {

// `bytes` begin at a record, or at the start of the file. Returns the distance to the first record
// that it did not take. That may lie beyond `bytes`, since a record's machine code is not needed.
uint64_t ParseJitdump(StringView bytes, bool is_start_of_file, std::vector<JitCode>& found);

}  // namespace pmuagent
