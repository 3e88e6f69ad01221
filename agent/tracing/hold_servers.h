// Serves the threads that BPF holds, as bpf/holds.h explains, and lets them go on. It has two
// real-time threads, which never wait for anything. A hold that takes time gets a thread of its
// own, which ends with it.
#pragma once

#include <sched.h>

#include <array>
#include <future>
#include <map>

#include "agent/base/task_thread.h"
#include "agent/kernel/message_ring.h"
#include "agent/tracing/held_thread.h"

namespace pmuagent {

class HoldServers {
 public:
  // Several threads may call it at once.
  using Service = std::function<void(HeldThread& thread)>;

  HoldServers(const ProcFs& proc, const BpfObject& bpf, Service serve)
      : proc_(proc), bpf_(bpf), serve_(std::move(serve)) {}

  absl::Status Start();
  // This comes once BPF can hold no more.
  void Stop();

 private:
  struct Server {
    cpu_set_t cpus{};
    std::unique_ptr<MessageRing> alarms;
    std::map<uint64_t, std::future<void>> slow_holds;  // By key.
    std::optional<TaskThread> thread;
  };

  void ServeAll(Server& server) const;
  void Serve(Server& server, uint64_t key, const pa_hold& hold) const;

  const ProcFs& proc_;
  const BpfObject& bpf_;
  const Service serve_;
  std::array<Server, 2> servers_;
};

}  // namespace pmuagent
