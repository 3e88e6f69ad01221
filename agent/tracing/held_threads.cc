#include "agent/tracing/held_threads.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <csignal>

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

void HeldThreads::WaitUntilStopped(uint32_t pid) const {
  for (const uint64_t deadline_ns = MonotonicNs() + kNsPerSecond; MonotonicNs() < deadline_ns;) {
    const std::vector<std::string> state = proc_.StatusField(pid, "State");
    if (state.empty() || state.front() == "T" || state.front() == "t") return;
    usleep(1000);
  }
}

// Until its entry is removed, BPF may still give up waiting and stop the thread.
void HeldThreads::ServeAll(Server& server) const {
  server.alarms->Read([](StringView) { return true; });
  const int map = bpf_.MapFd("holds");
  std::vector<uint32_t> keys;
  for (uint32_t key = 0;
       bpf_map_get_next_key(map, keys.empty() ? nullptr : &keys.back(), &key) == 0;)
    keys.push_back(key);
  for (const uint32_t key : keys) {
    pa_hold hold{};
    if (bpf_map_lookup_elem(map, &key, &hold) != 0 || !CPU_ISSET(hold.cpu, &server.served_cpus))
      continue;
    if (hold.is_stopped == 0) serve_(*server.reader, hold);
    if (bpf_map_lookup_and_delete_elem(map, &key, &hold) != 0 || hold.is_stopped == 0) continue;
    WaitUntilStopped(hold.pid);
    serve_(*server.reader, hold);
    kill(static_cast<pid_t>(hold.pid), SIGCONT);
  }
}

// A held thread keeps its CPU to itself, and the scheduler would leave ours waiting there. So each
// of ours runs on half of the CPUs, and serves the threads that are held on the others.
absl::Status HeldThreads::Start(Sandbox& sandbox) {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof(allowed), &allowed);
  bpf_.state().spare_cpus = CPU_COUNT(&allowed) - 1;
  for (int cpu = 0, count = 0; cpu < CPU_SETSIZE; ++cpu) {
    const int half = CPU_ISSET(cpu, &allowed) ? count++ % 2 : 0;
    CPU_SET(cpu, &servers_[1 - half].served_cpus);
    if (CPU_ISSET(cpu, &allowed)) CPU_SET(cpu, &servers_[half].own_cpus);
  }
  GrowDescriptorTable(bpf_.MapFd("holds"));
  ASSIGN_OR_RETURN(servers_[0].alarms, MessageRing::Open(bpf_, "hold_alarms_0"));
  ASSIGN_OR_RETURN(servers_[1].alarms, MessageRing::Open(bpf_, "hold_alarms_1"));
  for (Server& server : servers_) {
    // The reader's helper gets its CPUs from the thread that makes it, but not its priority.
    server.thread.emplace("pmuagent-holds", std::vector{server.alarms->fd()}, [&] {
      if (!server.reader) {
        sched_setaffinity(0, sizeof(server.own_cpus), &server.own_cpus);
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

void HeldThreads::Stop() {
  for (Server& server : servers_) {
    server.thread.reset();
    if (server.reader) ServeAll(server);
  }
}

}  // namespace pmuagent
