#include "agent/collect/perf/sample_rings.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>

#include <bit>

#include "agent/collect/perf/period_ladder.h"

namespace pmuagent {
namespace {

constexpr size_t kSmallestRingBytes = 128 << 10;

}  // namespace

absl::Status SampleRings::Open(const CpuMap& cpus) {
  // A daemon samples seldom, and its reload needs room for a second set of rings.
  const size_t usual_bytes = options_.capacities.is_frugal ? 1 << 20 : 4 << 20;
  constexpr size_t kUsualBytesInAll = 64 << 20;
  const size_t asked = size_t{options_.capacities.ring_kib} << 10;
  size_t bytes = std::bit_floor(std::max(
      kSmallestRingBytes,
      asked != 0 ? asked / cpus.size() : std::min(usual_bytes, kUsualBytesInAll / cpus.size())));
  absl::Status opened = OpenWith(cpus, bytes);
  while (!opened.ok() && bytes > kSmallestRingBytes) opened = OpenWith(cpus, bytes /= 2);
  // Each sample takes this much of the ring, however little of it the stack fills.
  stack_bytes_ = std::clamp<size_t>(bytes / 64, 32 << 10, 60 << 10);
  return opened;
}

// A ring belongs to an event of our own, which lives for longer than any of the target's.
absl::Status SampleRings::OpenWith(const CpuMap& cpus, size_t ring_bytes) {
  rings_.clear();
  any_ring_ = Fd(epoll_create1(EPOLL_CLOEXEC));
  for (const int cpu : cpus) {
    Fd event = OpenPerfEvent(RingOwnerAttr(ring_bytes), cpu, -1, 0);
    epoll_event readable{.events = EPOLLIN};
    if (!event.valid() || epoll_ctl(fd(), EPOLL_CTL_ADD, event.get(), &readable) != 0)
      return SystemFailure("open a perf event", errno);
    ASSIGN_OR_RETURN(rings_[cpu].records, PerfRing::Map(std::move(event), ring_bytes));
  }
  return absl::OkStatus();
}

bool SampleRings::CanReadInheritedGroups() {
  perf_event_attr attr = BaseAttr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
  attr.disabled = attr.inherit = attr.exclude_kernel = 1;
  attr.sample_type = PERF_SAMPLE_READ | PERF_SAMPLE_TID;
  return OpenPerfEvent(attr, -1, -1, 0).valid();
}

perf_event_attr SampleRings::SamplingAttrOf(const Group& group, const Evsel& member) const {
  perf_event_attr attr = AttrOf(group, member, options_.counters.sampling);
  // The record of a throttle then names its thread.
  if (options_.target.IsGivenByTasks() && LogsThrottles(group, member)) {
    attr.sample_id_all = 1;
    attr.sample_type |= PERF_SAMPLE_TID;
  }
  if (HasLadder(group, member, options_.counters.sampling)) {
    attr.sample_period = 0;
  } else if (RoleOf(group, member) == Role::kSamples) {
    AskForSamples(group, member, attr);
  }
  return attr;
}

std::vector<perf_event_attr> SampleRings::RungsOf(const Group& group, const Evsel& member) const {
  std::vector<perf_event_attr> rungs;
  if (!HasLadder(group, member, options_.counters.sampling)) return rungs;
  for (const uint64_t period : kRungPeriods) {
    perf_event_attr attr = SamplingAttrOf(group, member);
    attr.sample_period = period;
    attr.disabled = !rungs.empty();
    attr.pinned = attr.exclusive = 0;  // Only a leader may have these.
    AskForSamples(group, member, attr);
    rungs.push_back(attr);
  }
  return rungs;
}

void SampleRings::AskForSamples(const Group& group, const Evsel& member,
                                perf_event_attr& attr) const {
  attr.sample_type |= PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                      PERF_SAMPLE_CPU | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER |
                      PERF_SAMPLE_STACK_USER;
  // If a software event with a fixed period is asked for that period, it samples every occurrence.
  if (member.IsHardware() || attr.sample_period <= 1) attr.sample_type |= PERF_SAMPLE_PERIOD;
  if (takes_cgroups_) attr.sample_type |= PERF_SAMPLE_CGROUP;
  if (reads_groups_ && HasReadMembers(group, member)) {
    attr.sample_type |= PERF_SAMPLE_READ;
    attr.read_format |= PERF_FORMAT_GROUP | PERF_FORMAT_ID;
  }
  // IBS replaces the pc among the registers, and only the call chain has the interrupt's.
  attr.exclude_callchain_user = !member.IsSampledByIbs();
  attr.sample_regs_user = UnwindingRegisterMask();
  attr.sample_stack_user = stack_bytes_;
}

absl::Status SampleRings::Add(const Group& group, const Evsel& member, const perf_event_attr& attr,
                              int cpu, const Fd& event) {
  if (!LogsThrottles(group, member)) return absl::OkStatus();
  uint64_t kernel_id = 0;
  if (ioctl(event.get(), PERF_EVENT_IOC_SET_OUTPUT, rings_.at(cpu).records.event().get()) != 0 ||
      ioctl(event.get(), PERF_EVENT_IOC_ID, &kernel_id) != 0)
    return SystemFailure(absl::StrCat("give ", member.name, " a ring buffer"), errno);
  sources_by_kernel_id_[kernel_id] =
      &sources_.try_emplace({member.id, attr.sample_period}, Source{&group, &member, attr})
           .first->second;
  return absl::OkStatus();
}

std::vector<pa_delta> SampleRings::Weigh(const Source& source, const PerfSample& sample,
                                         uint64_t losses) {
  const auto& [group, member, attr] = source;
  std::vector<pa_delta> deltas = {{member->id, sample.period}};
  if (sample.readings.empty()) return deltas;
  Stream& stream =
      streams_[options_.target.IsGivenByTasks() ? sample.tid : 0][{member->id, sample.cpu}];
  // The counts since the previous sample are not this one's if others were lost between the two.
  const bool follows_a_loss = std::exchange(stream.losses, losses) != losses;
  stream.counts.resize(sample.readings.size());
  for (size_t index = 0; index < std::min(sample.readings.size(), group->members.size()); ++index) {
    const uint64_t count = sample.readings[index].value;
    const uint64_t before = std::exchange(stream.counts[index], count);
    const Evsel& other = group->members[index];
    if (RoleOf(*group, other) == Role::kReadByLeader && count > before && !follows_a_loss)
      deltas.push_back({other.id, count - before});
  }
  return deltas;
}

void SampleRings::NoteExit(uint32_t tid, uint64_t time_ns) {
  if (tid == 0) return;  // It is outside our pid namespace.
  streams_.erase(tid);
  throttles_.EndAllOf(tid, time_ns);
}

const SampleRings::Source* SampleRings::SourceOf(uint64_t kernel_id) const {
  const auto found = sources_by_kernel_id_.find(kernel_id);
  return found != sources_by_kernel_id_.end() ? found->second : nullptr;
}

void SampleRings::Read(const std::function<void(const WeighedSample&)>& visit) {
  for (auto& entry : rings_) {
    const int cpu = entry.first;
    Ring& ring = entry.second;
    ring.records.Read([&](StringView record) {
      ByteReader reader(record);
      const uint32_t type = reader.Read<perf_event_header>().type;
      const auto [first, second] = reader.Read<std::array<uint64_t, 2>>();
      const bool follows_throttle =
          std::exchange(ring.follows_throttle, type == PERF_RECORD_THROTTLE);
      if (type == PERF_RECORD_LOST) {
        lost_samples_ += second;
        ++ring.losses;
        throttles_.EndAllOn(cpu, ring.latest_ns);
      } else if (const std::optional<ThrottleRecord> throttle = ThrottleRecord::Parse(record)) {
        if (const Source* source = SourceOf(throttle->kernel_id))
          throttles_.Add({source->member->id, cpu}, *throttle);
      }
      const Source* source = type == PERF_RECORD_SAMPLE ? SourceOf(first) : nullptr;
      if (source == nullptr) return;
      if (const std::optional<PerfSample> sample = ParseSample(record, source->attr)) {
        ring.latest_ns = sample->time_ns;
        visit({*source->member, *sample, Weigh(*source, *sample, ring.losses),
               sample->user_stack.size() == stack_bytes_, follows_throttle});
      }
    });
  }
}

bool SampleRings::TakeWhetherARingWasFull() {
  bool any = false;
  for (auto& [cpu, ring] : rings_) any |= ring.records.TakeWhetherItWasFull();
  return any;
}

bool SampleRings::TakeWhetherARingEndedFull() {
  bool any = false;
  for (auto& [cpu, ring] : rings_) any |= ring.records.TakeWhetherItEndedFull();
  return any;
}

}  // namespace pmuagent
