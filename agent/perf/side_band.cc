#include "agent/perf/side_band.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <bit>

#include "agent/base/byte_reader.h"
#include "agent/base/files.h"
#include "agent/perf/host_checks.h"
#include "agent/perf/perf_event.h"

namespace pmuagent {
namespace {

constexpr size_t kLargestRecordBytes = 4096 + 128;  // A path and its header.

perf_event_attr DummyAttr(size_t ring_bytes, bool follows_data) {
  perf_event_attr attr = BaseAttr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
  attr.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
  attr.sample_id_all = 1;
  attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = attr.ksymbol = attr.cgroup = 1;
  attr.mmap_data = follows_data;
  attr.watermark = 1;
  attr.wakeup_watermark = ring_bytes / 4;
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
    Fd event = OpenPerfEvent(DummyAttr(ring_bytes_, follows_data_), cpu);
    if (!event.valid()) {
      if (errno == ENODEV) continue;
      return errno == EACCES || errno == EPERM ? PermissionFailure("open a perf event")
                                               : SystemFailure("open a perf event", errno);
    }
    auto memory =
        SharedMemory::Map(event.get(), ring_bytes_ + getpagesize(), PROT_READ | PROT_WRITE);
    if (!memory.ok()) {
      return Failure(memory.status().message(), "; grant CAP_IPC_LOCK, or raise ulimit -l");
    }
    epoll_event readable{.events = EPOLLIN};
    if (epoll_ctl(fd(), EPOLL_CTL_ADD, event.get(), &readable) != 0)
      return SystemFailure("watch a perf event", errno);
    rings_[cpu] = {std::move(event), *std::move(memory), MonotonicNs()};
    fresh.insert(cpu);
  }
  // Processes have run on such a CPU with nobody listening.
  if (running && !fresh.empty()) pending_.push_back({SideBandRecord::kLoss, MonotonicNs()});
  return fresh;
}

void SideBand::Unwatch(int cpu) {
  const std::lock_guard lock(mutex_);
  epoll_ctl(fd(), EPOLL_CTL_DEL, rings_.at(cpu).event.get(), nullptr);
  ReadRing(rings_.at(cpu));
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
    const auto enabled_ns = [&event = ring.event] {
      return ReadPerfEvent(event).value_or(Reading{}).enabled_ns;
    };
    const uint64_t before = enabled_ns();
    if (enabled_ns() != before) continue;
    usleep(20'000);  // Without a counter to read, the scheduler's clock only moves at each tick.
    if (enabled_ns() == before) stalled.insert(cpu);
  }
  return stalled;
}

void SideBand::ReadRing(Ring& ring) {
  auto& control = ring.memory.As<perf_event_mmap_page>().front();
  const uint64_t head = __atomic_load_n(&control.data_head, __ATOMIC_ACQUIRE);
  const uint64_t tail = control.data_tail;
  if (head == tail) return;
  const StringView data(ring.memory.As<char>().data() + getpagesize(), ring_bytes_);
  const StringView until_wrap = data.substr(tail % ring_bytes_, head - tail);
  const std::string bytes =
      absl::StrCat(until_wrap, data.substr(0, head - tail - until_wrap.size()));
  __atomic_store_n(&control.data_tail, head, __ATOMIC_RELEASE);

  // The kernel reports a loss only once there is room again, so a full ring counts as one now.
  bool lost = bytes.size() + kLargestRecordBytes > ring_bytes_;
  for (StringView rest = bytes; rest.size() >= sizeof(perf_event_header);) {
    const auto header = ByteReader(rest).Read<perf_event_header>();
    const StringView one = rest.substr(0, std::max<size_t>(header.size, sizeof(header)));
    rest.remove_prefix(one.size());
    if (header.type == PERF_RECORD_LOST)
      pending_.push_back({SideBandRecord::kLoss, ring.latest_ns + 1});
    if (auto record = ParseSideBandRecord(one)) {
      ring.latest_ns = record->time_ns;
      if (record->kind != SideBandRecord::kThrottle) {
        pending_.push_back(*std::move(record));
      } else if (evsels_by_kernel_id_.contains(record->id)) {
        ++throttles_[evsels_by_kernel_id_[record->id]];
      }
    }
  }
  if (lost) {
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
  for (auto& [cpu, ring] : rings_) ReadRing(ring);
  if (pending_.empty()) return {};
  const auto earlier = [](const SideBandRecord& a, const SideBandRecord& b) {
    return a.time_ns < b.time_ns;
  };
  const uint64_t horizon = std::max_element(pending_.begin(), pending_.end(), earlier)->time_ns;
  for (auto& [cpu, ring] : rings_) ReadRing(ring);
  std::stable_sort(pending_.begin(), pending_.end(), earlier);
  const auto later =
      std::find_if(pending_.begin(), pending_.end(),
                   [&](const SideBandRecord& record) { return record.time_ns > horizon; });
  std::vector<SideBandRecord> records(std::move_iterator(pending_.begin()),
                                      std::move_iterator(later));
  pending_.erase(pending_.begin(), later);
  return records;
}

std::map<EvselId, uint64_t> SideBand::TakeThrottles() {
  const std::lock_guard lock(mutex_);
  for (auto& [cpu, ring] : rings_) ReadRing(ring);
  return std::exchange(throttles_, {});
}

void SideBand::WatchForThrottling(int cpu, EvselId id, const Fd& event) {
  const std::lock_guard lock(mutex_);
  uint64_t kernel_id = 0;
  if (ioctl(event.get(), PERF_EVENT_IOC_SET_OUTPUT, rings_.at(cpu).event.get()) == 0 &&
      ioctl(event.get(), PERF_EVENT_IOC_ID, &kernel_id) == 0) {
    evsels_by_kernel_id_[kernel_id] = id;
  }
}

}  // namespace pmuagent
