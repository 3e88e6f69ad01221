// Makes unwind rules for Go code. RuleCompiler calls it.
#pragma once

#include "agent/elf/go_table.h"
#include "agent/unwind/cfi_program.h"

namespace pmuagent {

// Rules from the frame sizes in Go's table. Unlike frame pointers they also hold in a prologue and
// in a leaf that has no frame.
void EmitGoRules(const GoTable& table, AddressRange range, const RuleSink& sink);

}  // namespace pmuagent
