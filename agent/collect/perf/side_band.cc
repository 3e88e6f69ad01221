#include "agent/collect/perf/side_band.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <bit>

#include "agent/base/byte_reader.h"
#include "agent/base/files.h"
#include "agent/collect/perf/host_checks.h"
#include "agent/collect/perf/perf_event.h"

namespace pmuagent {
namespace {

constexpr size_t kLargestRecordBytes = 4096 + 128;  // A path and its header.

perf_event_attr DummyAttr(size_t ring_bytes, bool follows_data) {
  perf_event_attr attr = RingOwnerAttr(ring_bytes);
  attr.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
  attr.sample_id_all = 1;
  attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = attr.ksymbol = attr.cgroup = 1;
  attr.mmap_data = follows_data;
  return attr;
}

}  // namespace

SideBand::SideBand(uint32_t ring_kib, bool follows_data)
    : follows_data_(follows_data),
      ring_bytes_(std::bit_ceil(
          std::max<size_t>({size_t{ring_kib} << 10, 8192, static_cast<size_t>(getpagesize())}))),
      any_ring_(epoll_create1(EPOLL_CLOEXEC)) {}

absl::StatusOr<CpuMap> SideBand::WatchNewCpus() {
  ASSIGN_OR_RETURN(const CpuMap online,
                   ParseCpuMap(ReadValue("/sys/devices/system/cpu/online").value_or("")));
  const std::lock_guard lock(mutex_);
  const bool running = !rings_.empty();
  CpuMap fresh;
  for (const int cpu : online) {
    if (Watches(cpu)) continue;
    Fd event = watches_all_tasks_ ? OpenPerfEvent(DummyAttr(ring_bytes_, follows_data_), cpu)
                                  : OpenPerfEvent(RingOwnerAttr(ring_bytes_), cpu, -1, 0);
    if (!event.valid()) {
      if (errno == ENODEV) continue;
      return errno == EACCES || errno == EPERM ? PermissionFailure("open a perf event")
                                               : SystemFailure("open a perf event", errno);
    }
    epoll_event readable{.events = EPOLLIN};
    if (epoll_ctl(fd(), EPOLL_CTL_ADD, event.get(), &readable) != 0)
      return SystemFailure("watch a perf event", errno);
    ASSIGN_OR_RETURN(PerfRing records, PerfRing::Map(std::move(event), ring_bytes_));
    rings_[cpu] = {std::move(records), MonotonicNs()};
    fresh.insert(cpu);
  }
  // Processes have run on such a CPU with nobody listening.
  if (running && !fresh.empty()) pending_.push_back({SideBandRecord::kLoss, MonotonicNs()});
  return fresh;
}

absl::Status SideBand::WatchWithThreads(const std::vector<int>& threads, bool inherits) {
  keeps_thread_records_ = true;
  watches_all_tasks_ = threads.empty();
  ASSIGN_OR_RETURN(const CpuMap online, WatchNewCpus());
  RETURN_IF_ERROR(RaiseDescriptorLimit(96 + (threads.size() + 2) * online.size()));
  perf_event_attr attr = DummyAttr(ring_bytes_, follows_data_);
  attr.inherit = inherits;
  attr.ksymbol = attr.cgroup = 0;  // These are about the host, and need privilege.
  for (const int thread : threads) {
    for (const auto& [cpu, ring] : rings_) {
      Fd event = OpenPerfEvent(attr, cpu, -1, thread);
      if (!event.valid() && errno == ESRCH) break;
      if (!event.valid() ||
          ioctl(event.get(), PERF_EVENT_IOC_SET_OUTPUT, ring.records.event().get()) != 0)
        return FailureToOpen("a perf event", thread, errno);
      events_of_threads_.push_back(std::move(event));
    }
  }
  return absl::OkStatus();
}

void SideBand::Unwatch(int cpu) {
  const std::lock_guard lock(mutex_);
  epoll_ctl(fd(), EPOLL_CTL_DEL, rings_.at(cpu).records.event().get(), nullptr);
  ReadRing(cpu, rings_.at(cpu));
  throttles_.EndAllOn(cpu, rings_.at(cpu).latest_ns);
  rings_.erase(cpu);
}

CpuMap SideBand::cpus() const {
  CpuMap cpus;
  for (const auto& [cpu, ring] : rings_) cpus.insert(cpu);
  return cpus;
}

CpuMap SideBand::FindStalledCpus() const {
  CpuMap stalled;
  for (const auto& [cpu, ring] : rings_) {
    const auto enabled_ns = [&event = ring.records.event()] {
      return ReadPerfEvent(event).value_or(Reading{}).enabled_ns;
    };
    const uint64_t before = enabled_ns();
    if (enabled_ns() != before) continue;
    usleep(20'000);  // Without a counter to read, the scheduler's clock only moves at each tick.
    if (enabled_ns() == before) stalled.insert(cpu);
  }
  return stalled;
}

void SideBand::ReadRing(int cpu, Ring& ring) {
  const size_t bytes = ring.records.Read([&](StringView one) {
    const auto header = ByteReader(one).Read<perf_event_header>();
    if (auto record = keeps_thread_records_ ? ParseThreadRecord(one) : std::nullopt)
      thread_records_.push_back(*std::move(record));
    if (header.type == PERF_RECORD_LOST) {
      pending_.push_back({SideBandRecord::kLoss, ring.latest_ns + 1});
      throttles_.EndAllOn(cpu, ring.latest_ns);
    }
    if (const std::optional<ThrottleRecord> throttle = ThrottleRecord::Parse(one)) {
      const auto counter = counters_by_kernel_id_.find(throttle->kernel_id);
      if (counter != counters_by_kernel_id_.end()) throttles_.Add(counter->second, *throttle);
    } else if (auto record = ParseSideBandRecord(one)) {
      ring.latest_ns = record->time_ns;
      pending_.push_back(*std::move(record));
    }
  });
  // The kernel reports a loss only once there is room again, so a full ring counts as one now.
  if (ring.records.TakeWhetherItEndedFull() || bytes + kLargestRecordBytes > ring_bytes_) {
    // Two losses are recorded. The first marks the mappings as unknown since the last record, and
    // the second marks the time from which /proc describes them again.
    pending_.push_back({SideBandRecord::kLoss, ring.latest_ns + 1});
    ring.latest_ns = MonotonicNs();
    pending_.push_back({SideBandRecord::kLoss, ring.latest_ns});
  }
}

// A record may depend on an earlier one that another CPU wrote after its ring was read, as an mmap
// depends on a fork. So the rings are read twice, and records newer than all those of the first
// pass wait for the next call.
std::vector<SideBandRecord> SideBand::TakeRecords() {
  const std::lock_guard lock(mutex_);
  for (auto& [cpu, ring] : rings_) ReadRing(cpu, ring);
  if (pending_.empty()) return {};
  const auto earlier = [](const SideBandRecord& a, const SideBandRecord& b) {
    return a.time_ns < b.time_ns;
  };
  const uint64_t horizon = std::max_element(pending_.begin(), pending_.end(), earlier)->time_ns;
  for (auto& [cpu, ring] : rings_) ReadRing(cpu, ring);
  std::stable_sort(pending_.begin(), pending_.end(), earlier);
  const auto later =
      std::find_if(pending_.begin(), pending_.end(),
                   [&](const SideBandRecord& record) { return record.time_ns > horizon; });
  std::vector<SideBandRecord> records(std::move_iterator(pending_.begin()),
                                      std::move_iterator(later));
  pending_.erase(pending_.begin(), later);
  return records;
}

std::vector<ThreadRecord> SideBand::TakeThreadRecords() {
  const std::lock_guard lock(mutex_);
  for (auto& [cpu, ring] : rings_) ReadRing(cpu, ring);
  return std::exchange(thread_records_, {});
}

std::map<ThrottleLog::Counter, ThrottleLog::Stops> SideBand::TakeThrottles(uint64_t now_ns) {
  const std::lock_guard lock(mutex_);
  for (auto& [cpu, ring] : rings_) ReadRing(cpu, ring);
  return throttles_.Take(now_ns);
}

void SideBand::WatchForThrottling(const ThrottleLog::Counter& counter, const Fd& event) {
  const std::lock_guard lock(mutex_);
  uint64_t kernel_id = 0;
  const Fd& ring_owner = rings_.at(counter.cpu).records.event();
  if (ioctl(event.get(), PERF_EVENT_IOC_SET_OUTPUT, ring_owner.get()) == 0 &&
      ioctl(event.get(), PERF_EVENT_IOC_ID, &kernel_id) == 0) {
    counters_by_kernel_id_[kernel_id] = counter;
  }
}

}  // namespace pmuagent
