#include "agent/collect/stat/task_counters.h"

#include <algorithm>

#include "agent/base/files.h"
#include "agent/collect/perf/perf_rights.h"
#include "agent/collect/perf/silent_events.h"
#include "agent/profile/model/scaling.h"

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
         options.counters.max_active_groups == 0 && !has_probes;
}

absl::StatusOr<std::unique_ptr<Counting>> TaskCounters::Open(const RecordedHost& host,
                                                             const Plan& plan,
                                                             RecordOptions options) {
  const Target& target = options.target;
  const PerfRights rights = PerfRights::Find();
  RETURN_IF_ERROR(rights.Check(!target.IsGivenByTasks()));
  options.counters.user_mode_only = !rights.kernel_mode;
  std::unique_ptr<TaskCounters> counters(new TaskCounters);
  ASSIGN_OR_RETURN(counters->accepted_, Negotiate(host.machine, plan, options.counters,
                                                  KernelProbe(options.counters.sampling, true)));
  std::vector<std::string>& warnings = counters->accepted_.warnings;
  if (options.counters.user_mode_only) warnings.emplace_back(kOnlyUserMode);
  if (!target.IsGivenByTasks() && target.cgroup.empty())
    warnings.emplace_back("without BPF the counts are those of whole CPUs, idle time included");
  ASSIGN_OR_RETURN(EventScope scope, EventScope::Of(target, host.proc, host.cgroups));
  scope.inherits_only_threads = target.leaves_out_children;
  RETURN_IF_ERROR(counters->events_.Open(counters->accepted_.groups, scope, host.machine.online(),
                                         [&](const Group& group, const Evsel& member) {
                                           return AttrOf(group, member, options.counters.sampling);
                                         }));
  return counters;
}

absl::Status TaskCounters::Start() {
  events_.Start();
  return absl::OkStatus();
}

absl::Status TaskCounters::Run(uint64_t until_ns, const std::vector<int>& stop_fds) {
  WaitUntilReadable(stop_fds, until_ns - std::min(until_ns, MonotonicNs()));
  return absl::OkStatus();
}

// A short-lived thread may never have had its turn, so the sum is scaled and not each part.
absl::StatusOr<std::vector<Event>> TaskCounters::Read() {
  std::vector<Event> events = accepted_.events;
  auto gains = events_.Read();
  for (Event& event : events) {
    if (!event.Counted()) continue;
    uint64_t running_ns = 0;
    uint64_t expected_ns = 0;
    for (const auto& [cpu, gain] : gains[event.id]) {
      event.books += {.total = gain.count, .attributed = gain.count};
      running_ns += gain.running_ns;
      expected_ns += gain.expected_ns;
    }
    SetCoverage(event, running_ns, expected_ns);
    if (event.Counted())
      event.scaled_attributed = event.scaled_total = ScaleUp(event.books.total, 1 / event.coverage);
  }
  MarkSilentEvents(accepted_.groups, events);
  return events;
}

}  // namespace pmuagent
