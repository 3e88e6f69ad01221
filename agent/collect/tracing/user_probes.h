// Keeps uprobes in the target's processes, and out of all others. The kernel puts an event's
// breakpoints into each process that has a thread on which the event is open, and new threads and
// children inherit it. A thread of this class looks for processes that have joined or left, and
// BPF holds those that should not wait for that.
#pragma once

#include <map>
#include <set>

#include "agent/base/task_thread.h"
#include "agent/collect/perf/options.h"
#include "agent/collect/tracing/code_repair.h"
#include "agent/collect/tracing/hold_servers.h"
#include "agent/collect/tracing/hold_service.h"
#include "agent/collect/tracing/probe_set.h"
#include "agent/plan/events/machine.h"
#include "pmuagent/probes.h"

namespace pmuagent {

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
  struct Rewriters {
    bool has_probes = false;
    bool has_new_with_probes = false;
  };
  using Threads = std::map<uint32_t, std::vector<pa_listed_task>>;  // By pid.
  using Processes = std::map<uint32_t, ProbedProcess>;

  absl::Status Hook(const char* program, const char* tracepoint);
  absl::Status FollowProcesses();
  uint64_t Watch();
  absl::Status Look();
  absl::Status LookOnce();
  absl::StatusOr<Threads> ListTarget(std::set<uint32_t>& new_strays);
  Rewriters LeaveOutRewriters(Threads& target, size_t event_count);
  absl::Status Probe(const std::vector<pa_listed_task>& threads, size_t event_count,
                     ProbedProcess& process) const;
  absl::Status PutInAllBreakpoints() const;
  void Retire(Processes& old, std::multimap<uint32_t, Fd>& opened_in_holds, bool renews_all);
  void CloseRetiredEvents();
  bool ProbeSleeper(uint32_t pid);
  void LeaveOut(uint32_t pid);

  const Machine& machine_;
  const ProcFs& proc_;
  const BpfObject& bpf_;
  const Target& target_;
  // A process of these targets may join or leave them. The others only gain children.
  const bool can_change_;
  const bool is_inherited_;
  TargetReader reader_;
  CodeRepair repair_{proc_, bpf_};
  ProbeSet probes_;
  HoldService holds_;

  std::timed_mutex look_mutex_;  // For `reader_`, and for the rest down to the threads.
  Visitor visit_;
  std::vector<Fd> hooks_;
  std::vector<Fd> host_events_;
  Processes processes_;
  std::vector<Fd> handed_down_;  // Of processes that have gone, whose children have inherited them.
  std::vector<Fd> retired_;      // To be closed at the next look.
  std::set<uint32_t> dropped_;   // The strays that will lose their probes with those.
  std::set<uint32_t> strays_;    // Children of the target that are not of it.
  std::set<uint32_t> caught_rewriters_;
  std::map<uint32_t, uint64_t> rewriters_;  // The image in which each has rewritten probed code.
  std::set<uint32_t> left_out_;             // All that have been rewriters.
  bool has_started_ = false;
  absl::Status failure_;

  HoldServers hold_servers_{proc_, bpf_, std::bind_front(&HoldService::Serve, &holds_)};
  std::optional<TaskThread> watcher_;
};

}  // namespace pmuagent
