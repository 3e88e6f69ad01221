// Makes unwind rules by reading instructions. RuleCompiler calls it where a file has no CFI.
#pragma once

#include <cstdint>

#include "agent/base/status.h"
#include "agent/target/unwind/cfi_program.h"

namespace pmuagent {

// Works out rules for x86-64 code that has neither CFI nor frame pointers, as musl's has not. The
// stack is empty at a `ret` and at the target of a call; from there its height follows along the
// flow of control. Instructions that are not reached so get no rule. `code` lies at `address`.
void EmitInferredRules(StringView code, uint64_t address, const RuleSink& sink);

}  // namespace pmuagent
