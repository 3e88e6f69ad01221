#include "agent/collect/tracing/hold_servers.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <bpf/bpf.h>

#include "agent/base/clock.h"
#include "agent/collect/kernel/message_ring.h"
#include "agent/collect/perf/perf_event.h"
#include "agent/collect/perf/perf_ring.h"

namespace pmuagent {
namespace {

// To grow the table of descriptors, the kernel waits for every CPU, including that of a held
// thread.
void GrowDescriptorTable(int any_descriptor) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const Fd last(fcntl(any_descriptor, F_DUPFD_CLOEXEC, std::min<rlim_t>(limit.rlim_cur, 8192) - 1));
}

// The threads that it starts get that priority too, unless `flags` says otherwise.
void RunInRealTime(pid_t tid, int flags, int priority = 1) {
  const sched_param parameters{priority};
  sched_setscheduler(tid, SCHED_FIFO | flags, &parameters);
}

}  // namespace

// When there are too many, a hold for probes loses its thread id, and so is only counted.
void HoldServers::Serve(Server& server, uint64_t key, pa_hold hold) const {
  constexpr size_t kMostThreadsForProbes = 64;
  const bool is_refused =
      hold.reason == PA_AWAITS_PROBES && server.slow_holds.size() >= kMostThreadsForProbes;
  if (is_refused) hold.tid = 0;
  const auto serve = [this, key, hold] {
    HeldThread thread(proc_, bpf_.MapFd("holds"), key, hold);
    serve_(thread);
  };
  if (is_refused || hold.reason == PA_NEEDS_PROBES || hold.reason == PA_LOSES_PROBES)
    return serve();
  if (server.slow_holds.size() == PA_MAX_HOLDS) server.slow_holds.erase(server.slow_holds.begin());
  // The repair of a hit begins in real time too. Otherwise hundreds of threads could hit the copy
  // first, and catching them all would use up the time that the kernel allows real-time threads.
  const int flags = hold.reason == PA_RUNS_COPY ? 0 : SCHED_RESET_ON_FORK;
  server.slow_holds.emplace(key, std::async(std::launch::async, [serve, flags] {
                              RunInRealTime(0, flags);
                              serve();
                            }));
}

// It is moved from outside, since another real-time thread may never let it run on those CPUs.
void HoldServers::Add(int alarm, const cpu_set_t& cpus, std::function<void(Server&)> serve_all) {
  Server& server = servers_.emplace_back();
  server.serve_all = std::move(serve_all);
  server.thread.emplace("pmuagent-holds", std::vector{alarm}, [&server] {
    std::erase_if(server.slow_holds, [](const auto& entry) {
      return entry.second.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    server.serve_all(server);
    return server.slow_holds.empty() ? UINT64_MAX : kNsPerSecond;
  });
  server.thread->PostAndWait([&] { server.tid = gettid(); });
  sched_setaffinity(server.tid, sizeof(cpus), &cpus);
  RunInRealTime(server.tid, 0);
}

absl::Status HoldServers::AddServerOfSpinners(int half, const cpu_set_t& cpus) {
  ASSIGN_OR_RETURN(const std::shared_ptr<MessageRing> alarms,
                   MessageRing::Open(bpf_, half == 0 ? "hold_alarms_0" : "hold_alarms_1"));
  Add(alarms->fd(), cpus, [this, alarms, half](Server& server) {
    alarms->Read([](StringView) { return true; });
    const int map = bpf_.MapFd("holds");
    std::vector<uint64_t> keys;
    for (uint64_t key = 0;
         bpf_map_get_next_key(map, keys.empty() ? nullptr : &keys.back(), &key) == 0;)
      keys.push_back(key);
    for (const uint64_t key : keys) {
      pa_hold hold{};
      if (bpf_map_lookup_elem(map, &key, &hold) == 0 && hold.server == half &&
          !server.slow_holds.contains(key))
        Serve(server, key, hold);
    }
  });
  return absl::OkStatus();
}

absl::Status HoldServers::AddCatcher(int cpu) {
  perf_event_attr attr = BaseAttr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_BPF_OUTPUT);
  attr.sample_type = PERF_SAMPLE_RAW;
  attr.sample_period = attr.wakeup_events = 1;
  Fd event = OpenPerfEvent(attr, cpu);
  const int alarm = event.get();
  if (!event.valid() && errno == ENODEV) return absl::OkStatus();  // It has gone offline.
  if (!event.valid() || bpf_map_update_elem(bpf_.MapFd("catchers"), &cpu, &alarm, BPF_ANY) != 0)
    return SystemFailure("watch over probed threads", errno);
  constexpr size_t kRecordBytes = 64;
  static_assert(sizeof(perf_event_header) + 8 + sizeof(pa_hold) <= kRecordBytes);
  ASSIGN_OR_RETURN(PerfRing mapped, PerfRing::Map(std::move(event), PA_MAX_HOLDS * kRecordBytes));
  cpu_set_t cpus{};
  CPU_SET(cpu, &cpus);
  Add(alarm, CPU_ISSET(cpu, &allowed_) ? cpus : allowed_,
      [this, ring = std::make_shared<PerfRing>(std::move(mapped))](Server& server) {
        ring->Read([&](StringView bytes) {
          ByteReader record(bytes);
          if (record.Read<perf_event_header>().type != PERF_RECORD_SAMPLE) return;
          record.Read<uint32_t>();  // The size of what follows.
          Serve(server, 0, record.Read<pa_hold>());
        });
      });
  // It comes before the threads that spin, whose CPUs would otherwise be free to take its own over.
  RunInRealTime(servers_.back().tid, 0, 2);
  return absl::OkStatus();
}

// A thread that spins keeps its CPU to itself, and the scheduler would leave ours waiting there. So
// each of ours runs on half of the CPUs, and serves the threads that spin on the others.
absl::Status HoldServers::Start(const Machine& machine) {
  sched_getaffinity(0, sizeof(allowed_), &allowed_);
  bpf_.state().spare_cpus = CPU_COUNT(&allowed_) - 1;
  std::array<cpu_set_t, 2> halves{};
  for (int cpu = 0, count = 0; cpu < PA_MOST_HOLDING_CPUS; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed_)) continue;
    const int half = count++ % 2;
    CPU_SET(cpu, &halves[half]);
    bpf_.state().hold_server_of_cpu[cpu] = 1 - half;
    bpf_.state().is_cpu_of_agent[cpu] = 1;
  }
  bpf_.state().holds_are_over = 0;
  GrowDescriptorTable(bpf_.MapFd("holds"));
  for (const int half : {0, 1}) RETURN_IF_ERROR(AddServerOfSpinners(half, halves[half]));
  for (const int cpu : machine.online()) RETURN_IF_ERROR(AddCatcher(cpu));
  return absl::OkStatus();
}

// A program that has just been detached may still be running.
void HoldServers::Stop() {
  __atomic_store_n(&bpf_.state().holds_are_over, 1, __ATOMIC_SEQ_CST);
  for (Server& server : servers_) {
    sched_setaffinity(server.tid, sizeof(allowed_), &allowed_);
    server.thread.reset();
    server.serve_all(server);
  }
  servers_.clear();
}

}  // namespace pmuagent
