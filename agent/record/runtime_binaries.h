// Finds the binary of a runtime among a process's mappings. Only the unwinder's thread calls it.
#pragma once

#include "agent/record/process_tracker.h"
#include "agent/record/rule_loader.h"

namespace pmuagent {

// The largest mapping of a binary that has a layout of a wanted kind, or null. A JIT may map a part
// of its binary again, elsewhere.
const MappedFile* FindRuntimeBinary(ProcessTracker& tracker, RuleLoader& loader, Process& process,
                                    bool (*is_wanted)(uint64_t kind));

}  // namespace pmuagent
