// Makes unwind rules for Go code.
#pragma once

#include "agent/target/elf/go_table.h"
#include "agent/target/unwind/cfi_program.h"

namespace pmuagent {

// Rules from the frame sizes in Go's table. Unlike frame pointers they also hold in a prologue and
// in a leaf that has no frame.
void EmitGoRules(const GoTable& table, AddressRange range, const RuleSink& sink);

}  // namespace pmuagent
