// Attaches a BPF program to a classic tracepoint, a kprobe or a uprobe, through a perf event.
// Closing the descriptor that comes back detaches the program.
#pragma once

#include <linux/perf_event.h>

#include "agent/collect/kernel/bpf_object.h"
#include "agent/plan/events/machine.h"

namespace pmuagent {

// The program runs on every CPU. A `pid` of -1 means every process.
absl::StatusOr<Fd> AttachToProbeEvent(const Machine& machine, const BpfObject& bpf,
                                      const std::string& program, uint64_t cookie,
                                      perf_event_attr attr, const std::string& what, int pid = -1);

absl::StatusOr<Fd> AttachToKernelFunction(const Machine& machine, const BpfObject& bpf,
                                          const std::string& program, uint64_t cookie,
                                          const std::string& function);

}  // namespace pmuagent
