// Compiles the pattern of --comm for BPF. It is called once, before the programs load.
#pragma once

#include "agent/base/status.h"
#include "pmuagent/settings.h"

namespace pmuagent {

// A shell glob (`*`, `?`, `[a-z]`, `[!x]`, `\`) in the form that BPF matches thread names with.
absl::StatusOr<pa_glob> CompileCommGlob(StringView glob);

}  // namespace pmuagent
