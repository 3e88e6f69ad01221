#include "agent/collect/perf/event_set.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include "agent/collect/perf/host_checks.h"

namespace pmuagent {
namespace {

bool NeedsACounter(const Group& group) { return group.HostPmu().kind != PmuKind::kSoftware; }

}  // namespace

absl::StatusOr<EventScope> EventScope::Of(const Target& target, const ProcFs& proc,
                                          const Cgroups& cgroups) {
  EventScope scope{.inherits = target.tids.empty(), .starts_at_exec = target.command};
  std::set<int> threads(target.tids.begin(), target.tids.end());
  if (target.command) threads.insert(static_cast<int>(target.command_pid));
  for (const uint32_t pid : target.Processes(proc)) {
    threads.insert(static_cast<int>(pid));
    for (const uint32_t tid : proc.ThreadsOf(pid)) threads.insert(static_cast<int>(tid));
  }
  scope.threads.assign(threads.begin(), threads.end());
  if (target.cgroup.empty()) return scope;
  if (cgroups.perf_events_are_of_v1()) {
    return Failure(
        "without BPF, --cgroup needs the perf_event controller in cgroup v2; use --pid, or unmount "
        "that controller's v1 hierarchy");
  }
  ASSIGN_OR_RETURN(scope.cgroup, cgroups.Open(target.cgroup, O_RDONLY));
  return scope;
}

absl::Status EventSet::Open(const std::vector<Group>& groups, const EventScope& scope,
                            const CpuMap& all_cpus, const AttrMaker& attr_of,
                            const Sampler* sampler) {
  uint64_t descriptors = 96;
  for (const Group& group : groups) {
    const CpuMap& cpus = group.members.front().cpus;
    const bool is_for_tasks = !scope.threads.empty() && group.HostPmu().kind != PmuKind::kUncore;
    size_t events = group.members.size();
    for (const Evsel& member : group.members) {
      const size_t rungs = sampler != nullptr ? sampler->rungs_of(group, member).size() : 0;
      if (rungs != 0) events += rungs + 1;
    }
    for (const int thread : is_for_tasks ? scope.threads : std::vector{-1}) {
      for (const int cpu : is_for_tasks&& cpus == all_cpus ? CpuMap{-1} : cpus) {
        opened_.push_back({&group, thread, cpu, is_for_tasks && scope.starts_at_exec});
        descriptors += events + 2;
      }
    }
  }
  RETURN_IF_ERROR(RaiseDescriptorLimit(descriptors));
  for (Opened& opened : opened_) RETURN_IF_ERROR(OpenGroup(opened, scope, attr_of, sampler));
  std::erase_if(opened_, [](const Opened& opened) { return opened.members.empty(); });
  return absl::OkStatus();
}

absl::Status EventSet::OpenGroup(Opened& opened, const EventScope& scope, const AttrMaker& attr_of,
                                 const Sampler* sampler) {
  const Group& group = *opened.group;
  const bool is_for_cgroup = scope.cgroup.valid() && group.HostPmu().kind != PmuKind::kUncore;
  const auto open = [&](perf_event_attr attr, int leader) {
    attr.inherit = opened.thread >= 0 && scope.inherits;
    attr.inherit_thread = attr.inherit != 0 && scope.inherits_only_threads;
    attr.enable_on_exec = opened.starts_at_exec && leader < 0;
    return is_for_cgroup
               ? OpenPerfEvent(attr, opened.cpu, leader, scope.cgroup.get(), PERF_FLAG_PID_CGROUP)
               : OpenPerfEvent(attr, opened.cpu, leader, opened.thread);
  };
  std::vector<Member> members;
  // The event is not valid if the thread has ended.
  const auto join = [&](const Evsel& member, const perf_event_attr& attr,
                        int leader) -> absl::StatusOr<Fd> {
    Fd event = open(attr, leader);
    if (!event.valid() && errno == ESRCH) return event;
    if (!event.valid()) return FailureToOpen(member.name, opened.thread, errno);
    RETURN_IF_ERROR(ApplyFilter(member, event));
    if (sampler != nullptr)
      RETURN_IF_ERROR(sampler->on_open(group, member, attr, opened.cpu, event));
    return event;
  };
  for (const Evsel& member : group.members) {
    const perf_event_attr attr = attr_of(group, member);
    ASSIGN_OR_RETURN(Fd event,
                     join(member, attr, members.empty() ? -1 : members.front().event.get()));
    if (!event.valid()) return absl::OkStatus();
    members.push_back({std::move(event), (attr.read_format & PERF_FORMAT_GROUP) != 0});
  }
  // The rungs come last, so that the members keep their places in a reading of the group.
  for (size_t index = 0; sampler != nullptr && index < members.size(); ++index) {
    const Evsel& evsel = group.members[index];
    Member& member = members[index];
    const std::vector<perf_event_attr> rungs = sampler->rungs_of(group, evsel);
    if (!rungs.empty() && index > 0 && !NeedsACounter(group) && !HasReadMembers(group, evsel)) {
      perf_event_attr attr = attr_of(group, evsel);
      attr.disabled = 1;
      ASSIGN_OR_RETURN(member.leader_of_rungs, join(evsel, attr, -1));
      if (!member.leader_of_rungs.valid()) return absl::OkStatus();
    }
    const Fd& leader =
        member.leader_of_rungs.valid() ? member.leader_of_rungs : members.front().event;
    for (const perf_event_attr& attr : rungs) {
      ASSIGN_OR_RETURN(member.rungs.emplace_back(), join(evsel, attr, leader.get()));
      if (!member.rungs.back().valid()) return absl::OkStatus();
    }
  }
  opened.members = std::move(members);
  if (opened.thread >= 0 && opened.cpu >= 0 && NeedsACounter(group)) {
    perf_event_attr attr = BaseAttr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    attr.disabled = attr.exclude_kernel = 1;
    opened.time_on_cpu = open(attr, -1);
  }
  return absl::OkStatus();
}

void EventSet::Control(unsigned request) const {
  const bool starts = request == PERF_EVENT_IOC_ENABLE;
  for (const Opened& opened : opened_) {
    if (starts && opened.starts_at_exec) continue;
    // The group's time is to hold that of the reference, so that no count is scaled for nothing.
    if (!starts && opened.time_on_cpu.valid()) ioctl(opened.time_on_cpu.get(), request, 0);
    // Rungs sample only while their member counts.
    const auto control_rungs = [&] {
      for (const Member& member : opened.members) {
        if (member.leader_of_rungs.valid()) ioctl(member.leader_of_rungs.get(), request, 0);
      }
    };
    if (!starts) control_rungs();
    ioctl(opened.members.front().event.get(), request, 0);
    if (starts) control_rungs();
    if (starts && opened.time_on_cpu.valid()) ioctl(opened.time_on_cpu.get(), request, 0);
  }
}

// A reading of a group has PERF_FORMAT_ID too.
std::optional<Reading> EventSet::Counter::Read() const {
  if (events_in_reading == 0) return ReadPerfEvent(*event);
  constexpr size_t kHeadWords = 3;
  std::vector<uint64_t> words(kHeadWords + 2 * events_in_reading);
  if (read(event->get(), words.data(), words.size() * sizeof(uint64_t)) <= 0 ||
      words[0] != events_in_reading)
    return std::nullopt;
  return Reading{words[kHeadWords + 2 * (member - group->members.data())], words[1], words[2]};
}

EventSet::Counter EventSet::CounterOf(const Opened& opened, size_t index) {
  const Member& member = opened.members[index];
  size_t events = 0;
  for (const Member& other : opened.members)
    events += 1 + (other.leader_of_rungs.valid() ? 0 : other.rungs.size());
  return {opened.group,  &opened.group->members[index],      opened.cpu, &member.event,
          &member.rungs, member.reads_its_group ? events : 0};
}

std::vector<EventSet::Counter> EventSet::Counters() const {
  std::vector<Counter> counters;
  for (const Opened& opened : opened_) {
    for (size_t index = 0; index < opened.members.size(); ++index)
      counters.push_back(CounterOf(opened, index));
  }
  return counters;
}

std::map<EvselId, std::map<int, EventSet::Gain>> EventSet::Read() {
  std::map<EvselId, std::map<int, Gain>> gains;
  for (Opened& opened : opened_) {
    // The reference is read first, for the same reason that it is enabled last.
    const std::optional<Reading> on_cpu = ReadPerfEvent(opened.time_on_cpu);
    uint64_t running_ns = 0;
    uint64_t expected_ns = 0;
    for (size_t index = 0; index < opened.members.size(); ++index) {
      Member& member = opened.members[index];
      const Reading now = CounterOf(opened, index).Read().value_or(member.before);
      const Reading before = std::exchange(member.before, now);
      if (index == 0) {
        running_ns = now.running_ns - before.running_ns;
        expected_ns = on_cpu ? on_cpu->running_ns -
                                   std::exchange(opened.time_on_cpu_before_ns, on_cpu->running_ns)
                             : now.enabled_ns - before.enabled_ns;
        if (!NeedsACounter(*opened.group) || expected_ns < running_ns) expected_ns = running_ns;
      }
      Gain& gain = gains[opened.group->members[index].id][opened.cpu];
      gain.count += now.count - before.count;
      gain.running_ns += running_ns;
      gain.expected_ns += expected_ns;
    }
  }
  return gains;
}

void SetCoverage(Event& event, uint64_t running_ns, uint64_t expected_ns) {
  event.coverage =
      expected_ns == 0 ? 1 : static_cast<double>(running_ns) / static_cast<double>(expected_ns);
  if (event.coverage != 0 || event.stopped_ns != 0) return;
  event.status = EventStatus::kNotCounted;
  event.reason = "its group never had a turn on the PMU: run for longer, or use fewer counters";
}

}  // namespace pmuagent
