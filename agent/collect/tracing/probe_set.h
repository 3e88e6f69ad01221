// The uprobes of a run, as events with their BPF programs. Their breakpoints go into each process
// that has a thread on which the events are open. Any thread may open them while one adds more.
#pragma once

#include <mutex>

#include "agent/collect/kernel/bpf_object.h"
#include "agent/collect/tracing/uprobe_events.h"
#include "agent/plan/events/machine.h"

namespace pmuagent {

struct UserProbe {
  std::string program;
  uint64_t cookie = 0;
  const TargetFile* file = nullptr;
  ProbeSite site;
  bool may_be_refused = false;  // The kernel cannot probe every instruction.
};

class ProbeSet {
 public:
  enum Breakpoints {
    kAtOnce,  // The kernel waits for every CPU, unless the process has them already.
    kInCodeMappedLater,
  };

  ProbeSet(const Machine& machine, const BpfObject& bpf, bool is_for_child_processes);

  absl::Status Add(const std::vector<UserProbe>& probes);
  // The tracepoints of the events.
  std::vector<uint64_t> ids() const;
  // The events must have been closed.
  void Clear();

  // Adds to `events` those from number `first` on. New threads inherit them.
  absl::Status OpenOnThread(uint32_t tid, size_t first, Breakpoints breakpoints,
                            std::vector<Fd>& events) const;
  absl::Status OpenOnHost(std::vector<Fd>& events) const;

  // At a switch between two related tasks, the kernel may swap their inherited events to save time.
  // If one then exits, it takes the other's probes with it. That cannot happen to a thread on which
  // the events have been opened, nor to its children.
  bool may_be_swapped() const { return may_be_swapped_; }

 private:
  absl::Status AddEvent(const UserProbe& first, const std::vector<ProbeSite>& sites);

  const Machine& machine_;
  const BpfObject& bpf_;
  const bool is_for_child_processes_;
  const bool may_be_swapped_;
  UprobeEvents definitions_;
  std::vector<Fd> programs_;
  mutable std::mutex mutex_;  // For the ids.
  std::vector<uint64_t> ids_;
};

}  // namespace pmuagent
