#include "agent/collect/perf/group_probe.h"

#include <sys/ioctl.h>

#include <algorithm>
#include <cerrno>

#include <absl/strings/numbers.h>

#include "agent/collect/perf/cpu_binding.h"
#include "agent/collect/perf/perf_event.h"
#include "agent/plan/events/grouping.h"
#include "agent/plan/events/terms.h"

namespace pmuagent {
namespace {

constexpr int kHighestPrecision = 3;

// The event as it was asked for, and then with less and less of what a driver may refuse.
std::vector<Evsel> FormsOf(const Evsel& evsel) {
  std::vector<Evsel> forms = {evsel};
  const auto add_forms = [&](const auto& change) {
    for (size_t index = 0, count = forms.size(); index < count; ++index)
      change(forms.emplace_back(Evsel(forms[index])));
  };
  // Before Linux 6.6, Arm's drivers take no PMU type in a generic event. The CPU chooses the PMU.
  const bool is_generic = evsel.type == PERF_TYPE_HARDWARE || evsel.type == PERF_TYPE_HW_CACHE;
  if (is_generic && evsel.config[0] > PERF_HW_EVENT_MASK)
    add_forms([](Evsel& form) { form.config[0] &= PERF_HW_EVENT_MASK; });
  // x86 ignores this and Arm refuses it. Either way BPF keeps the idle task's counts off the
  // stacks.
  if (evsel.exclude_idle && evsel.pmu->kind == PmuKind::kCore)
    add_forms([](Evsel& form) { form.exclude_idle = false; });
  if (evsel.excludes_guests_by_default)
    add_forms([](Evsel& form) { form.excludes_guests_by_default = false; });
  return forms;
}

int FitAtItsPrecision(const GroupProbe& probe, const Group& group, Evsel& candidate) {
  int first_error = 0;
  for (Evsel& form : FormsOf(candidate)) {
    const int error = TryAsMember(probe, group, form);
    if (error == 0) {
      candidate = std::move(form);
      return 0;
    }
    // A form with the wrong PMU type fails with ENOENT, so another form's error says more.
    if (first_error == 0 || first_error == ENOENT) first_error = error;
  }
  return first_error;
}

int HighestPrecisionOf(const Pmu& pmu) {
  if (IgnoresPrecision(pmu)) return 0;
  // AMD reports 0 and yet forwards precise events to IBS, so 0 limits nothing.
  int limit = 0;
  return absl::SimpleAtoi(pmu.capabilities.Find("max_precise").value_or(""), &limit) && limit > 0
             ? std::min(limit, kHighestPrecision)
             : kHighestPrecision;
}

// The member at the highest precision up to `limit` at which it opens alone, or else as it is.
Evsel MostPreciseAlone(const GroupProbe& probe, const Group& group, const Evsel& member,
                       int limit) {
  for (int level = std::min(limit, HighestPrecisionOf(*member.pmu)); level > member.precise_ip;
       --level) {
    Evsel raised = member;
    raised.precise_ip = level;
    if (FitAtItsPrecision(probe, PrerequisitesOf(group, member), raised) == 0) return raised;
  }
  return member;
}

int RunForAMoment(const Group& group, const std::vector<Fd>& events) {
  ioctl(events.front().get(), PERF_EVENT_IOC_ENABLE, 0);
  const bool runs = ReadPerfEvent(events.front()).has_value();
  ioctl(events.front().get(), PERF_EVENT_IOC_DISABLE, 0);
  if (!runs) return ENOSPC;
  const auto is_like_leader = [&leader = group.members.front()](const Evsel& member) {
    return member.implicit && member.type == leader.type && member.config == leader.config;
  };
  if (!std::ranges::all_of(group.members, is_like_leader)) return 0;
  const size_t silent = std::ranges::count_if(
      events, [](const Fd& event) { return ReadPerfEvent(event).value_or(Reading{}).count == 0; });
  return silent == 0 || silent == events.size() ? 0 : kSomeCountNothing;
}

}  // namespace

// A driver validates a group against an empty PMU, so it overlooks the NMI watchdog's counter.
// Arm's also overlooks a disabled leader. So a group of several core events is pinned and enabled
// for a moment: if it does not fit, reading it fails.
GroupProbe KernelProbe(const Sampling& sampling, bool for_tasks) {
  return [sampling, for_tasks](const Group& group, int cpu) {
    const int pid = for_tasks && group.HostPmu().kind != PmuKind::kUncore ? 0 : -1;
    const bool needs_trial_run =
        std::count_if(group.members.begin(), group.members.end(),
                      [](const Evsel& member) { return member.pmu->kind == PmuKind::kCore; }) > 1;
    // An event for this thread runs only while the thread is on the event's CPU.
    std::optional<CpuBinding> binding;
    if (needs_trial_run && group.members.front().cpus.contains(sched_getcpu()))
      cpu = sched_getcpu();
    if (needs_trial_run && for_tasks) binding.emplace(cpu);
    std::vector<Fd> events;
    for (const Evsel& member : group.members) {
      perf_event_attr attr = AttrOf(group, member, sampling);
      if (needs_trial_run && events.empty()) attr.pinned = 1;
      Fd event = OpenPerfEvent(attr, cpu, events.empty() ? -1 : events.front().get(), pid);
      if (!event.valid()) return errno;
#ifndef PERF_ATTR_SIZE_VER8
      if (member.config[3] != 0) return E2BIG;  // These kernel headers have no place for it.
#endif
      events.push_back(std::move(event));
    }
    return needs_trial_run ? RunForAMoment(group, events) : 0;
  };
}

int TryAsMember(const GroupProbe& probe, Group group, const Evsel& candidate) {
  group.members.push_back(candidate);
  return probe(group, *candidate.cpus.begin());
}

int FitAsMember(const GroupProbe& probe, const Group& group, Evsel& candidate) {
  if (!candidate.highest_precision) return FitAtItsPrecision(probe, group, candidate);
  // Only a precise sample has a data address.
  candidate.precise_ip = candidate.takes_data_address && candidate.pmu->kind == PmuKind::kCore;
  const int error = FitAtItsPrecision(probe, group, candidate);
  // Some events, such as Intel's mem-loads, exist only as precise ones.
  for (Evsel raised = candidate;
       error != 0 && ++raised.precise_ip <= HighestPrecisionOf(*candidate.pmu);) {
    if (FitAtItsPrecision(probe, group, raised) != 0) continue;
    candidate = std::move(raised);
    return 0;
  }
  return error;
}

Group PrerequisitesOf(const Group& group, const Evsel& member) {
  Group needed;
  for (const Evsel& other : group.members) {
    if (other.id == member.id) break;
    if (IsTopdownMetric(member) ? IsTopdownSlots(other)
                                : NeedsAuxiliaryEvent(member) && IsAuxiliaryEvent(other))
      needed.members = {other};
  }
  return needed;
}

std::optional<size_t> FindWorkingCounters(const GroupProbe& probe, const Machine& machine,
                                          const Evsel& like, size_t wanted) {
  constexpr size_t kMostCounters = 16;
  Evsel copy =
      GenericEvsel(machine, *like.pmu, {"", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS});
  copy.cpus = like.cpus;
  copy.exclude_kernel = copy.exclude_hv = like.kernel_is_forbidden;
  copy.excludes_guests_by_default = like.excludes_guests_by_default;
  copy.implicit = true;
  copy.can_sample = false;
  bool some_count_nothing = false;
  for (size_t count = std::min(wanted, kMostCounters); count > 1; --count) {
    const int error = probe({.members = std::vector(count, copy)}, *copy.cpus.begin());
    if (error == 0) return some_count_nothing ? std::optional(count) : std::nullopt;
    some_count_nothing |= error == kSomeCountNothing;
  }
  return some_count_nothing ? std::optional<size_t>(1) : std::nullopt;
}

// Members that each open alone may still clash: Sapphire Rapids has one counter for the highest
// precision, and on AMD a precise event moves to another PMU than the rest of its group.
void RaisePrecision(const GroupProbe& probe, Group& group) {
  for (int limit = kHighestPrecision; limit > 0; --limit) {
    Group raised = group;
    bool has_changed = false;
    for (Evsel& member : raised.members) {
      if (!member.highest_precision || RoleOf(raised, member) != Role::kSamples) continue;
      const int before = member.precise_ip;
      member = MostPreciseAlone(probe, raised, member, limit);
      has_changed |= member.precise_ip != before;
    }
    if (!has_changed) return;
    if (probe(raised, *raised.members.front().cpus.begin()) != 0) continue;
    group = std::move(raised);
    return;
  }
}

bool IgnoresPrecision(const Pmu& pmu) {
  return pmu.kind == PmuKind::kCore && !pmu.capabilities.Find("max_precise");
}

}  // namespace pmuagent
