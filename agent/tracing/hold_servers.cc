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

// The threads that this one starts get its CPUs, and its priority unless `flags` says otherwise.
void RunInRealTime(int flags) {
  const sched_param lowest{1};
  sched_setscheduler(0, SCHED_FIFO | flags, &lowest);
}

}  // namespace

void HoldServers::Serve(Server& server, uint64_t key, const pa_hold& hold) const {
  constexpr size_t kMostThreads = 64;
  const auto serve = [this, key, hold] {
    HeldThread thread(proc_, bpf_.MapFd("holds"), key, hold);
    serve_(thread);
  };
  if (hold.reason == PA_NEEDS_PROBES || hold.reason == PA_LOSES_PROBES) return serve();
  if (server.slow_holds.size() == kMostThreads) server.slow_holds.erase(server.slow_holds.begin());
  server.slow_holds[key] = std::async(std::launch::async, [serve] {
    RunInRealTime(SCHED_RESET_ON_FORK);
    serve();
  });
}

void HoldServers::ServeAll(Server& server) const {
  server.alarms->Read([](StringView) { return true; });
  std::erase_if(server.slow_holds, [](const auto& entry) {
    return entry.second.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  const int map = bpf_.MapFd("holds");
  std::vector<uint64_t> keys;
  for (uint64_t key = 0;
       bpf_map_get_next_key(map, keys.empty() ? nullptr : &keys.back(), &key) == 0;)
    keys.push_back(key);
  for (const uint64_t key : keys) {
    pa_hold hold{};
    if (bpf_map_lookup_elem(map, &key, &hold) == 0 && &servers_[hold.server] == &server &&
        !server.slow_holds.contains(key))
      Serve(server, key, hold);
  }
}

// A held thread keeps its CPU to itself, and the scheduler would leave ours waiting there. So each
// of ours runs on half of the CPUs, and serves the threads that are held on the others.
absl::Status HoldServers::Start() {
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
    server.thread.emplace("pmuagent-holds", std::vector{server.alarms->fd()}, [&] {
      ServeAll(server);
      return kNsPerSecond;
    });
    server.thread->PostAndWait([&] {
      sched_setaffinity(0, sizeof(server.cpus), &server.cpus);
      RunInRealTime(0);
    });
  }
  return absl::OkStatus();
}

void HoldServers::Stop() {
  for (Server& server : servers_) {
    server.thread.reset();
    if (server.alarms) ServeAll(server);
    server.slow_holds.clear();
  }
}

}  // namespace pmuagent
