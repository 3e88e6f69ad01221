// Finds the target's threads that are off the CPU, for --off-cpu. BPF gives a wait its stack when
// it ends, so the waits that span the start or the end of a window need this. It runs on the
// unwinder's thread, because it reads the threads' memory.
#pragma once

#include <functional>

#include "agent/collect/kernel/bpf_object.h"
#include "agent/target/process/proc_fs.h"
#include "agent/target/sandbox/target_reader.h"
#include "agent/target/unwind/stack_copy.h"

namespace pmuagent {

// The waits in progress count from now on.
absl::Status BeginOpenWaits(const BpfObject& bpf);

// Gives the part of each wait in progress that has passed, with a copy of its stack.
absl::Status VisitOpenWaits(const BpfObject& bpf, const ProcFs& proc, TargetReader& reader,
                            const std::function<void(pa_sample&)>& add_interpreted_frames,
                            const std::function<void(const pa_sample&, const StackCopy&)>& visit);

}  // namespace pmuagent
