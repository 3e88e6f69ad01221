// Finds the binary of a runtime among a process's mappings, and how that process has laid it out.
// Jits and Interpreters call it on the unwinder's thread, and `doctor -p` on the main thread.
#pragma once

#include "agent/collect/stacks/process_tracker.h"
#include "agent/collect/stacks/rule_loader.h"

namespace pmuagent {

// The largest mapping of a binary that has a layout of a wanted kind, or null. A JIT may map a part
// of its binary again, elsewhere.
const MappedFile* FindRuntimeBinary(ProcessTracker& tracker, RuleLoader& loader, Process& process,
                                    bool (*is_wanted)(uint64_t kind));

// Has the sandbox run RuntimeKind::read_process, whose comment explains the status.
absl::StatusOr<pa_runtime_layout> ReadJitLayoutOfProcess(TargetReader& reader, const ProcFs& proc,
                                                         uint32_t pid,
                                                         const pa_runtime_layout& of_binary,
                                                         const MappedRange& binary);

}  // namespace pmuagent
