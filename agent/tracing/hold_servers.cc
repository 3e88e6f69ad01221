#include "agent/tracing/hold_servers.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <bpf/bpf.h>

#include "agent/base/clock.h"

namespace pmuagent {
namespace {

// To grow the table of descriptors, the kernel waits for every CPU, including that of a held
// thread.
void GrowDescriptorTable(int any_descriptor) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const Fd last(fcntl(any_descriptor, F_DUPFD_CLOEXEC, std::min<rlim_t>(limit.rlim_cur, 8192) - 1));
}

}  // namespace

void HoldServers::ServeAll(Server& server) const {
  server.alarms->Read([](StringView) { return true; });
  const int map = bpf_.MapFd("holds");
  std::vector<uint64_t> keys;
  for (uint64_t key = 0;
       bpf_map_get_next_key(map, keys.empty() ? nullptr : &keys.back(), &key) == 0;)
    keys.push_back(key);
  for (const uint64_t key : keys) {
    pa_hold hold{};
    if (bpf_map_lookup_elem(map, &key, &hold) != 0 || &servers_[hold.server] != &server) continue;
    HeldThread thread(proc_, map, key, hold);
    serve_(*server.reader, thread);
  }
}

// A held thread keeps its CPU to itself, and the scheduler would leave ours waiting there. So each
// of ours runs on half of the CPUs, and serves the threads that are held on the others.
absl::Status HoldServers::Start(Sandbox& sandbox) {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof(allowed), &allowed);
  bpf_.state().spare_cpus = CPU_COUNT(&allowed) - 1;
  for (int cpu = 0, count = 0; cpu < PA_MOST_HOLDING_CPUS; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const int half = count++ % 2;
    CPU_SET(cpu, &servers_[half].cpus);
    bpf_.state().hold_server_of_cpu[cpu] = 1 - half;
  }
  GrowDescriptorTable(bpf_.MapFd("holds"));
  ASSIGN_OR_RETURN(servers_[0].alarms, MessageRing::Open(bpf_, "hold_alarms_0"));
  ASSIGN_OR_RETURN(servers_[1].alarms, MessageRing::Open(bpf_, "hold_alarms_1"));
  for (Server& server : servers_) {
    // The reader's helper gets its CPUs from the thread that makes it, but not its priority.
    server.thread.emplace("pmuagent-holds", std::vector{server.alarms->fd()}, [&] {
      if (!server.reader) {
        sched_setaffinity(0, sizeof(server.cpus), &server.cpus);
        const sched_param lowest{1};
        sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &lowest);
        server.reader.emplace(sandbox);
      }
      ServeAll(server);
      return kNsPerSecond;
    });
  }
  return absl::OkStatus();
}

void HoldServers::Stop() {
  for (Server& server : servers_) {
    server.thread.reset();
    if (server.reader) ServeAll(server);
  }
}

}  // namespace pmuagent
