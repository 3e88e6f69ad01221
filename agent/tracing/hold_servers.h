// Serves the threads that BPF holds, as bpf/holds.h explains, and lets them go on. It has two
// threads of its own.
#pragma once

#include <sched.h>

#include <array>

#include "agent/base/task_thread.h"
#include "agent/kernel/message_ring.h"
#include "agent/process/proc_fs.h"
#include "agent/sandbox/target_reader.h"
#include "agent/tracing/held_thread.h"

namespace pmuagent {

class HoldServers {
 public:
  // Both threads may call it at once.
  using Service = std::function<void(TargetReader& reader, HeldThread& thread)>;

  HoldServers(const ProcFs& proc, const BpfObject& bpf, Service serve)
      : proc_(proc), bpf_(bpf), serve_(std::move(serve)) {}

  absl::Status Start(Sandbox& sandbox);
  // This comes once BPF can hold no more.
  void Stop();

 private:
  struct Server {
    cpu_set_t cpus{};
    std::unique_ptr<MessageRing> alarms;
    std::optional<TargetReader> reader;
    std::optional<TaskThread> thread;
  };

  void ServeAll(Server& server) const;

  const ProcFs& proc_;
  const BpfObject& bpf_;
  const Service serve_;
  std::array<Server, 2> servers_;
};

}  // namespace pmuagent
