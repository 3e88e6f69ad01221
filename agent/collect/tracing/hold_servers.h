// Serves the threads that BPF holds, as bpf/holds.h explains, and lets them go on. It has real-time
// threads: two for the threads that spin, and one on each CPU for those that have to be caught. A
// hold that takes time gets a thread of its own, so these wait only once they have PA_MAX_HOLDS of
// those.
#pragma once

#include <sched.h>

#include <deque>
#include <future>
#include <map>

#include "agent/base/task_thread.h"
#include "agent/collect/kernel/bpf_object.h"
#include "agent/collect/tracing/held_thread.h"
#include "agent/plan/events/machine.h"

namespace pmuagent {

class HoldServers {
 public:
  // Several threads may call it at once.
  using Service = std::function<void(HeldThread& thread)>;

  HoldServers(const ProcFs& proc, const BpfObject& bpf, Service serve)
      : proc_(proc), bpf_(bpf), serve_(std::move(serve)) {}

  absl::Status Start(const Machine& machine);
  // This comes once BPF can hold no more.
  void Stop();

 private:
  struct Server {
    std::function<void(Server&)> serve_all;
    std::multimap<uint64_t, std::future<void>> slow_holds;  // By key.
    pid_t tid = 0;
    std::optional<TaskThread> thread;
  };

  absl::Status AddServerOfSpinners(int half, const cpu_set_t& cpus);
  absl::Status AddCatcher(int cpu);
  void Add(int alarm, const cpu_set_t& cpus, std::function<void(Server&)> serve_all);
  void Serve(Server& server, uint64_t key, pa_hold hold) const;

  const ProcFs& proc_;
  const BpfObject& bpf_;
  const Service serve_;
  cpu_set_t allowed_{};
  std::deque<Server> servers_;
};

}  // namespace pmuagent
