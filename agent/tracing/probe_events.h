// Attaches a BPF program to a classic tracepoint, a kprobe or a uprobe, through a perf event. Hooks
// and AllocatorProbes call it. Closing the descriptor that comes back detaches the program.
#pragma once

#include <linux/perf_event.h>

#include "agent/events/machine.h"
#include "agent/kernel/bpf_object.h"
#include "agent/process/target_file.h"
#include "agent/symbols/probe_sites.h"

namespace pmuagent {

// The program runs on every CPU. A `pid` of -1 means every process. The descriptor is not valid if
// the process has just ended.
absl::StatusOr<Fd> AttachToProbeEvent(const Machine& machine, const BpfObject& bpf,
                                      const std::string& program, uint64_t cookie,
                                      perf_event_attr attr, const std::string& what, int pid = -1);

absl::StatusOr<Fd> AttachUprobe(const Machine& machine, const BpfObject& bpf,
                                const std::string& program, uint64_t cookie, const TargetFile& file,
                                const ProbeSite& site, int pid);

}  // namespace pmuagent
