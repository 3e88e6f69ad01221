// Keeps uprobes in the target's processes, and out of all others. The kernel puts an event's
// breakpoints into each process that has a thread on which the event is open, and new threads and
// children inherit it. A thread of this class looks for processes that have joined or left, and
// BPF holds those that should not wait for that.
#pragma once

#include <map>
#include <set>

#include "agent/base/task_thread.h"
#include "agent/events/machine.h"
#include "agent/perf/options.h"
#include "agent/tracing/code_repair.h"
#include "agent/tracing/held_threads.h"
#include "agent/tracing/uprobe_events.h"
#include "pmuagent/probes.h"

namespace pmuagent {

struct UserProbe {
  std::string program;
  uint64_t cookie = 0;
  const TargetFile* file = nullptr;
  ProbeSite site;
  bool may_be_refused = false;  // The kernel cannot probe every instruction.
};

class UserProbes {
 public:
  // Is told of each of the target's processes at each look, and may call Add.
  using Visitor = std::function<absl::Status(uint32_t pid)>;

  // All of them must outlive this.
  UserProbes(const Machine& machine, const ProcFs& proc, const BpfObject& bpf, Sandbox& sandbox,
             const Target& target);
  ~UserProbes() { Stop(); }

  // A process gets the probes in this order, at the next look.
  absl::Status Add(const std::vector<UserProbe>& probes);
  // Probes the processes that run, and COMMAND before its exec.
  absl::Status Start(Visitor visit);
  // Removes the probes, and returns what the user should know.
  std::vector<std::string> Stop();

  // Before Start, and then only for the visitor.
  TargetReader& reader() { return reader_; }

 private:
  struct ProbedProcess {
    uint64_t image = 0;
    std::set<uint32_t> threads;
    size_t event_count = 0;  // Those that are open on its threads.
    std::vector<Fd> events;
    bool was_there_at_start = false;
  };
  using Threads = std::map<uint32_t, std::vector<pa_listed_task>>;  // By pid.
  using HeldEvents = std::multimap<uint32_t, Fd>;                   // By pid.

  absl::Status AddEvent(const UserProbe& first, const std::vector<ProbeSite>& sites);
  absl::Status Look();
  absl::StatusOr<Threads> ListTarget(bool& has_new_strays);
  bool LeaveOutRewriters(Threads& target);
  absl::Status OpenEvents(uint32_t tid, std::span<const uint64_t> ids, bool keeps_breakpoints,
                          std::vector<Fd>& events) const;
  absl::Status Probe(const std::vector<pa_listed_task>& threads, ProbedProcess& process) const;
  void Serve(TargetReader& reader, const pa_hold& hold);
  uint64_t Watch();

  const Machine& machine_;
  const ProcFs& proc_;
  const BpfObject& bpf_;
  Sandbox& sandbox_;
  const Target& target_;
  // A process of these targets may join or leave them. The others only gain children.
  const bool can_change_;
  bool is_whole_host_;
  const bool is_inherited_;
  const bool prevents_swaps_;
  TargetReader reader_;
  CodeRepair repair_{proc_, bpf_};
  Visitor visit_;
  std::vector<Fd> hooks_;
  UprobeEvents definitions_;
  std::vector<Fd> programs_;
  std::mutex mutex_;  // For what Serve uses, which are the two below.
  std::vector<uint64_t> event_ids_;
  HeldEvents held_events_;
  std::vector<Fd>
      retired_;  // Held events of ended processes, kept for one look for their children.
  std::map<uint32_t, ProbedProcess> processes_;
  std::vector<Fd> handed_down_;  // Of processes that have gone, whose children have inherited them.
  std::set<uint32_t> strays_;    // Children of the target that are not of it.
  std::set<uint32_t> late_;      // Have been seen in the target without probes.
  std::map<uint32_t, uint64_t> rewriters_;  // The image in which each has rewritten probed code.
  bool has_started_ = false;
  absl::Status failure_;
  HeldThreads held_threads_{proc_, bpf_, std::bind_front(&UserProbes::Serve, this)};
  std::optional<TaskThread> watcher_;
};

}  // namespace pmuagent
