#include "agent/collect/perf/perf_event.h"

#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>

#include <absl/strings/str_replace.h>

#include "agent/collect/perf/host_checks.h"
#include "agent/collect/perf/period_controller.h"
#include "pmuagent/counters.h"

namespace pmuagent {
namespace {

constexpr uint64_t kShortestClockPeriodNs = 10'000;  // The kernel's floor.

void SetSampling(const Evsel& evsel, const Sampling& usual, perf_event_attr& attr) {
  const Sampling sampling = SamplingOf(evsel, usual);
  if (IsPacedInBpf(evsel, usual)) {
    attr.sample_period = 1;
  } else if (IsPacedByAgent(evsel, usual)) {
    attr.sample_period =
        PeriodController(evsel, {sampling.frequency, OverflowLimit::OfHost()}).period();
  } else {
    attr.sample_period = sampling.period;
  }
  attr.precise_ip = evsel.precise_ip;
  // Without a callchain the kernel refuses our program, and batches PEBS records past it. We ask
  // for no registers, so that the driver leaves those of the interrupt in place.
  if (evsel.HasPrecisePc()) attr.sample_type = PERF_SAMPLE_CALLCHAIN;
  if (evsel.takes_data_address) attr.sample_type |= PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_SRC;
}

}  // namespace

const Evsel* SamplingLeader(const Group& group) {
  for (const Evsel& member : group.members) {
    if (member.can_sample) return &member;
  }
  return nullptr;
}

Role RoleOf(const Group& group, const Evsel& member) {
  const Evsel* leader = SamplingLeader(group);
  if (leader == nullptr || member.snapshot || member.implicit) return Role::kCountsOnly;
  const bool is_probe = member.hook > Hook::kTracepoint;  // It has no counter to be read.
  if (&member == leader || is_probe || (member.can_sample && !group.leader_reads_all))
    return Role::kSamples;
  return &member - group.members.data() < PA_MAX_MEMBERS - 1 ? Role::kReadByLeader
                                                             : Role::kCountsOnly;
}

bool HasReadMembers(const Group& group, const Evsel& member) {
  return &member == SamplingLeader(group) &&
         std::ranges::any_of(group.members, [&](const Evsel& other) {
           return RoleOf(group, other) == Role::kReadByLeader;
         });
}

bool BelongsToTasks(const Evsel& evsel) {
  const bool is_part_of_a_clock = evsel.IsClock() && (evsel.exclude_user || evsel.exclude_kernel);
  return evsel.pmu->kind != PmuKind::kUncore && !evsel.snapshot && !evsel.implicit &&
         !evsel.IsWeighed() && !is_part_of_a_clock;
}

bool IsCarried(const Group& group, const Evsel& member) {
  return group.leader_reads_all && RoleOf(group, member) == Role::kReadByLeader &&
         BelongsToTasks(member);
}

namespace {

Sampling SamplingAsAsked(const Evsel& evsel, const Sampling& usual) {
  if (evsel.hook != Hook::kNone && !evsel.IsWeighed() && evsel.sample_freq == 0) {
    return {0,
            evsel.sample_period != 0 ? evsel.sample_period : std::max<uint64_t>(usual.period, 1)};
  }
  Sampling sampling = evsel.sample_period != 0 || evsel.sample_freq != 0
                          ? Sampling{evsel.sample_freq, evsel.sample_period}
                          : usual;
  if (evsel.IsClock()) {
    const uint64_t frequency = std::min(sampling.frequency, usual.fastest_clock);
    sampling.period = std::max(kShortestClockPeriodNs,
                               sampling.period != 0 ? sampling.period : kNsPerSecond / frequency);
  }
  if (sampling.period == 0) return sampling;
  const uint64_t step = PeriodStepOf(evsel);
  return {0, std::max(sampling.period / step, uint64_t{1}) * step};
}

}  // namespace

Sampling SamplingOf(const Evsel& evsel, const Sampling& usual) {
  const Sampling asked = SamplingAsAsked(evsel, usual);
  if (asked.period == 0) return {std::max<uint64_t>(asked.frequency / usual.slowdown, 1)};
  return {
      0, asked.period <= INT64_MAX / usual.slowdown ? asked.period * usual.slowdown : asked.period};
}

bool IsPacedInBpf(const Evsel& evsel, const Sampling& usual) {
  return evsel.hook == Hook::kNone && evsel.pmu->kind == PmuKind::kSoftware &&
         SamplingOf(evsel, usual).period == 0;
}

bool IsPacedByAgent(const Evsel& evsel, const Sampling& usual) {
  return evsel.IsHardware() && SamplingOf(evsel, usual).period == 0;
}

perf_event_attr BaseAttr(uint32_t type, uint64_t config) {
  perf_event_attr attr{};
  attr.size = sizeof(attr);
  attr.type = type;
  attr.config = config;
  attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
  attr.use_clockid = 1;
  attr.clockid = CLOCK_MONOTONIC;
  return attr;
}

perf_event_attr RingOwnerAttr(size_t ring_bytes) {
  perf_event_attr attr = BaseAttr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
  attr.exclude_kernel = attr.watermark = 1;
  attr.wakeup_watermark = ring_bytes / 4;
  return attr;
}

perf_event_attr AttrOf(const Group& group, const Evsel& member, const Sampling& usual) {
  perf_event_attr attr = member.IsCountedByBpf() ? BaseAttr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY)
                                                 : BaseAttr(member.type, member.config[0]);
  attr.config1 = member.config[1];
  attr.config2 = member.config[2];
#ifdef PERF_ATTR_SIZE_VER8
  attr.config3 = member.config[3];
#endif
  attr.bp_type = member.bp_type;
  // On a clock these would drop ticks but not time, so BPF applies them.
  if (!member.IsClock()) {
    attr.exclude_user = member.exclude_user;
    attr.exclude_kernel = member.exclude_kernel;
    attr.exclude_hv = member.exclude_hv;
    attr.exclude_idle = member.exclude_idle;
    attr.exclude_host = member.exclude_host;
    attr.exclude_guest = member.exclude_guest || member.excludes_guests_by_default;
  }
  if (member.kernel_is_forbidden) attr.exclude_kernel = attr.exclude_callchain_kernel = 1;
  if (&member == &group.members.front()) {
    attr.disabled = 1;
    attr.pinned = group.pinned;
    attr.exclusive = group.exclusive;
  }
  if (RoleOf(group, member) == Role::kSamples && member.hook == Hook::kNone)
    SetSampling(member, usual, attr);
  return attr;
}

Fd OpenPerfEvent(const perf_event_attr& attr, int cpu, int leader_fd, int pid, uint64_t flags) {
  return Fd(static_cast<int>(
      syscall(SYS_perf_event_open, &attr, pid, cpu, leader_fd, flags | PERF_FLAG_FD_CLOEXEC)));
}

absl::Status FailureToOpen(StringView name, int thread, int error) {
  if (error != EACCES && error != EPERM) return SystemFailure(absl::StrCat("open ", name), error);
  if (thread < 0) return PermissionFailure(absl::StrCat("open ", name));
  return Failure("not permitted to profile thread ", thread,
                 ", which is another user's or has more privilege; run it with sudo");
}

absl::Status ApplyFilter(const Evsel& evsel, const Fd& event) {
  if (evsel.filter.empty() ||
      ioctl(event.get(), PERF_EVENT_IOC_SET_FILTER, evsel.filter.c_str()) == 0)
    return absl::OkStatus();
  return UsageError("the kernel refuses --filter '", evsel.filter, "' for ", evsel.name,
                    "; write it like 'fd == 2 && count > 100', with the fields in "
                    "/sys/kernel/tracing/events/",
                    absl::StrReplaceAll(evsel.hook_name, {{":", "/"}}), "/format");
}

void SetPeriod(const Fd& event, uint64_t period) {
  ioctl(event.get(), PERF_EVENT_IOC_PERIOD, &period);
}

std::optional<Reading> ReadPerfEvent(const Fd& event) {
  std::array<uint64_t, 4> words{};  // The last is there with PERF_FORMAT_ID.
  if (read(event.get(), words.data(), sizeof(words)) <= 0) return std::nullopt;
  return Reading{words[0], words[1], words[2]};
}

}  // namespace pmuagent
