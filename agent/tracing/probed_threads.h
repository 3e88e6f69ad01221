// A uprobe of one process belongs to one of its threads, and ends with that thread. These choose
// the thread and learn from BPF if the process outlives it. Hooks and AllocatorProbes call them.
#pragma once

#include "agent/kernel/bpf_object.h"
#include "agent/process/proc_fs.h"

namespace pmuagent {

// A main thread that has exited has no mappings, so another thread stands for its process.
int ThreadToProbe(const ProcFs& proc, uint32_t pid);

// This comes before the thread's probes are attached, so that no exit falls between the two.
absl::Status WatchProbedThread(const BpfObject& bpf, int thread);
// Returns whether the thread has ended while its process went on. It says so only once.
bool TakeWhetherOutlived(const BpfObject& bpf, int thread);

}  // namespace pmuagent
