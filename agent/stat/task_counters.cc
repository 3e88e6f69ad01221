#include "agent/stat/task_counters.h"

#include <sys/ioctl.h>

#include <algorithm>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "agent/base/files.h"
#include "agent/perf/host_checks.h"
#include "agent/profile/scaling.h"

namespace pmuagent {

bool TaskCounters::CanCount(const Plan& plan, const RecordOptions& options) {
  const Target& target = options.target;
  const bool has_probes = std::ranges::any_of(plan.groups, [](const Group& group) {
    return std::ranges::any_of(group.members,
                               [](const Evsel& member) { return member.hook > Hook::kTracepoint; });
  });
  const int kinds_of_task =
      int{target.command} + int{!target.pids.empty()} + int{!target.tids.empty()};
  return kinds_of_task == 1 && target.comm.empty() && target.cgroup.empty() &&
         options.max_active_groups == 0 && !has_probes;
}

absl::StatusOr<std::unique_ptr<Counting>> TaskCounters::Open(const RecordedHost& host,
                                                             const Plan& plan,
                                                             const RecordOptions& options) {
  std::unique_ptr<TaskCounters> counters(new TaskCounters(host, options));
  ASSIGN_OR_RETURN(counters->accepted_,
                   Negotiate(host.machine, plan, options, KernelProbe(options.sampling, true)));
  std::vector<std::string>& warnings = counters->accepted_.warnings;
  warnings.insert(warnings.begin(), plan.warnings.begin(), plan.warnings.end());
  const std::vector<int> threads = counters->Threads();
  std::vector<std::tuple<const Group*, int, int>> places;
  uint64_t descriptors = 64;
  for (const Group& group : counters->accepted_.groups) {
    const CpuMap& cpus = group.members.front().cpus;
    const bool is_uncore = group.HostPmu().kind == PmuKind::kUncore;
    for (const int thread : is_uncore ? std::vector{-1} : threads) {
      for (const int cpu : is_uncore || cpus != host.machine.online() ? cpus : CpuMap{-1}) {
        places.emplace_back(&group, thread, cpu);
        descriptors += group.members.size() + 1;
      }
    }
  }
  RETURN_IF_ERROR(RaiseDescriptorLimit(descriptors));
  for (const auto& [group, thread, cpu] : places)
    RETURN_IF_ERROR(counters->OpenGroup(*group, thread, cpu));
  return counters;
}

std::vector<int> TaskCounters::Threads() const {
  const Target& target = options_.target;
  if (target.command) return {static_cast<int>(target.command_pid)};
  std::set<int> threads(target.tids.begin(), target.tids.end());
  for (const uint32_t pid : target.Processes(host_.proc)) {
    for (const std::string& name : ListDirectory(host_.proc.Folder(pid) + "/task")) {
      if (int thread = 0; absl::SimpleAtoi(name, &thread)) threads.insert(thread);
    }
  }
  return {threads.begin(), threads.end()};
}

absl::Status TaskCounters::OpenGroup(const Group& group, int thread, int cpu) {
  Opened opened{.group = &group, .starts_at_exec = options_.target.command && thread >= 0};
  const auto open = [&](perf_event_attr attr, int leader) {
    attr.inherit = thread >= 0 && options_.target.tids.empty();
    attr.inherit_thread = attr.inherit != 0 && options_.target.leaves_out_children;
    attr.enable_on_exec = opened.starts_at_exec && leader < 0;
    return OpenPerfEvent(attr, cpu, leader, thread);
  };
  for (const Evsel& member : group.members) {
    Fd event = open(AttrOf(group, member, options_.sampling),
                    opened.events.empty() ? -1 : opened.events.front().get());
    if (errno == ESRCH && !event.valid()) return absl::OkStatus();  // The thread has ended.
    if (!event.valid())
      return errno == EACCES || errno == EPERM ? PermissionFailure("count " + member.name)
                                               : SystemFailure("count " + member.name, errno);
    RETURN_IF_ERROR(ApplyFilter(member, event));
    opened.events.push_back(std::move(event));
  }
  if (thread >= 0 && cpu >= 0) {
    perf_event_attr attr = BaseAttr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    attr.disabled = attr.exclude_kernel = 1;
    opened.time_on_cpu = open(attr, -1);
  }
  opened.before.resize(opened.events.size());
  opened_.push_back(std::move(opened));
  return absl::OkStatus();
}

void TaskCounters::Control(unsigned request, bool at_start) const {
  for (const Opened& opened : opened_) {
    if (at_start && opened.starts_at_exec) continue;
    // The group's time is to hold that of the reference, so that no count is scaled for nothing.
    if (!at_start && opened.time_on_cpu.valid()) ioctl(opened.time_on_cpu.get(), request, 0);
    ioctl(opened.events.front().get(), request, 0);
    if (at_start && opened.time_on_cpu.valid()) ioctl(opened.time_on_cpu.get(), request, 0);
  }
}

absl::Status TaskCounters::Start() {
  Control(PERF_EVENT_IOC_ENABLE, true);
  return absl::OkStatus();
}

absl::Status TaskCounters::Run(uint64_t until_ns, const std::vector<int>& stop_fds) {
  WaitUntilReadable(stop_fds, until_ns - std::min(until_ns, MonotonicNs()));
  return absl::OkStatus();
}

void TaskCounters::Stop() { Control(PERF_EVENT_IOC_DISABLE, false); }

absl::StatusOr<std::vector<Event>> TaskCounters::Read() {
  std::vector<Event> events = accepted_.events;
  std::map<EvselId, std::pair<uint64_t, uint64_t>> times;  // Running and expected.
  for (Opened& opened : opened_) {
    std::vector<Reading> gains;
    for (size_t index = 0; index < opened.events.size(); ++index) {
      const Reading before = opened.before[index];
      const Reading now = opened.before[index] =
          ReadPerfEvent(opened.events[index]).value_or(before);
      gains.push_back({now.count - before.count, now.enabled_ns - before.enabled_ns,
                       now.running_ns - before.running_ns});
    }
    const uint64_t running_ns = gains.front().running_ns;
    uint64_t expected_ns = gains.front().enabled_ns;
    if (const std::optional<Reading> on_cpu = ReadPerfEvent(opened.time_on_cpu))
      expected_ns =
          on_cpu->running_ns - std::exchange(opened.time_on_cpu_before_ns, on_cpu->running_ns);
    // Only a group that needs a hardware counter can have waited for one.
    if (opened.group->HostPmu().kind == PmuKind::kSoftware || expected_ns < running_ns)
      expected_ns = running_ns;
    for (size_t index = 0; index < gains.size(); ++index) {
      const Evsel& member = opened.group->members[index];
      const auto event = std::ranges::find(events, member.id, &Event::id);
      if (event == events.end()) continue;
      const uint64_t count = gains[index].count;
      event->books += {.total = count, .attributed = count};
      times[member.id].first += running_ns;
      times[member.id].second += expected_ns;
    }
  }
  // A short-lived thread may never have had its turn, so the sum is scaled and not each part.
  for (Event& event : events) {
    const auto [running_ns, expected_ns] = times[event.id];
    if (!event.Counted()) continue;
    event.coverage =
        expected_ns == 0 ? 1 : static_cast<double>(running_ns) / static_cast<double>(expected_ns);
    if (event.coverage == 0) {
      event.status = EventStatus::kNotCounted;
      event.reason = "its group never had a turn on the PMU: run for longer, or use fewer counters";
      continue;
    }
    event.scaled_attributed = event.scaled_total = ScaleUp(event.books.total, 1 / event.coverage);
  }
  return events;
}

std::vector<uint32_t> TaskCounters::Descendants() const {
  std::vector<uint32_t> pids = {options_.target.command_pid};
  for (size_t index = 0; index < pids.size(); ++index) {
    const std::string tasks = host_.proc.Folder(pids[index]) + "/task/";
    for (const std::string& thread : ListDirectory(tasks)) {
      const std::string children = ReadFile(tasks + thread + "/children").value_or("");
      for (const StringView word : absl::StrSplit(children, ' ')) {
        if (uint32_t pid = 0; absl::SimpleAtoi(word, &pid)) pids.push_back(pid);
      }
    }
  }
  return pids;
}

}  // namespace pmuagent
