#include "agent/collect/sources/run_checks.h"

#include "agent/base/log.h"
#include "agent/collect/perf/host_checks.h"
#include "agent/collect/perf/overflow_limit.h"
#include "agent/collect/perf/throttles.h"

namespace pmuagent {
namespace {

absl::Status CheckTarget(const RecordedHost& host, const RecordOptions& options) {
  const auto& [machine, proc, cgroups] = host;
  if (!options.target.cgroup.empty()) RETURN_IF_ERROR(cgroups.IdOf(options.target.cgroup).status());
  for (const uint32_t pid : options.target.pids) {
    const std::vector<std::string> process = proc.StatusField(pid, "Tgid");
    if (process.empty()) return UsageError("there is no process ", pid, "; check --pid with ps");
    if (process.front() != absl::StrCat(pid)) {
      return UsageError(pid, " is a thread of process ", process.front(), "; use --tid ", pid,
                        " or --pid ", process.front());
    }
  }
  if (const size_t left_out =
          options.target.with_children ? 0 : proc.DescendantsOf(options.target.pids).size())
    LogWarning(absl::StrCat("--pid leaves out child processes that exist already (", left_out,
                            "); --with-children includes them"));
  for (const uint32_t tid : options.target.tids) {
    if (proc.StatusField(tid, "Tgid").empty())
      return UsageError("there is no thread ", tid, "; check --tid with ps -L");
  }
  if (!options.counters.cpus) return absl::OkStatus();
  for (const int cpu : *options.counters.cpus) {
    if (machine.online().contains(cpu)) continue;
    return UsageError("CPU ", cpu, " is not online; give --cpu some of ",
                      FormatCpuMap(machine.online()));
  }
  return absl::OkStatus();
}

absl::Status CheckRates(const Plan& plan, const Sampling& usual) {
  const uint64_t limit = MaxSampleRate();
  for (const Group& group : plan.groups) {
    for (const Evsel& member : group.members) {
      const uint64_t frequency = member.sample_freq != 0 ? member.sample_freq : usual.frequency;
      if (frequency > limit && (member.sample_freq != 0 || usual.period == 0)) {
        return UsageError(frequency, " Hz is above the kernel's limit of ", limit,
                          "; sample less often: ", kHowToRaiseTheLimit);
      }
    }
  }
  return absl::OkStatus();
}

std::string FeatureThatNeedsBpf(const Plan& plan, const RecordOptions& options) {
  if (!options.traced_functions.empty()) return "trace";
  for (const Group& group : plan.groups) {
    for (const Evsel& member : group.members) {
      if (member.IsWeighed())
        return member.hook >= Hook::kAllocated ? "--allocations" : "--off-cpu";
      if (member.hook > Hook::kTracepoint) return "the probe " + member.name;
    }
  }
  const Target& target = options.target;
  if (options.counters.exact) return "--exact";
  if (options.counters.max_active_groups != 0) return "--max-active-groups";
  if (options.stacks.frame_pointers_only) return "--frame-pointers";
  if (options.counters.only_totals && !target.comm.empty()) return "stat --comm";
  if (int{!target.pids.empty()} + int{!target.tids.empty()} + int{!target.cgroup.empty()} > 1)
    return "more than one of --pid, --tid and --cgroup";
  return "";
}

}  // namespace

absl::Status CheckRun(const RecordedHost& host, const Plan& plan, const RecordOptions& options) {
  RETURN_IF_ERROR(CheckTarget(host, options));
  return CheckRates(plan, options.counters.sampling);
}

absl::Status CheckRunWithoutBpf(const Plan& plan, const RecordOptions& options,
                                const absl::Status& why_no_bpf) {
  const std::string feature = FeatureThatNeedsBpf(plan, options);
  if (feature.empty() && (why_no_bpf.ok() || !options.counters.strict)) return absl::OkStatus();
  if (why_no_bpf.ok()) return UsageError(feature, " needs BPF; leave it out, or --no-bpf");
  if (feature.empty())
    return Failure("--strict refuses to go on without BPF, unless you add --no-bpf: ",
                   why_no_bpf.message());
  return Failure(feature, " works only with BPF, but ", why_no_bpf.message());
}

// Each counter may have a BPF link, and each CPU has a side-band event.
absl::Status CheckCounted(const Profile& profile, bool strict) {
  if (std::none_of(profile.events.begin(), profile.events.end(), std::mem_fn(&Event::Counted))) {
    return Failure("no event counted, so nothing is written; see the warning above");
  }
  for (const Event& event : profile.events) {
    if (strict && !event.Counted())
      return Failure("--strict refuses a profile in which ", event.name, " did not count");
  }
  return absl::OkStatus();
}

uint64_t DescriptorsFor(const Plan& plan, size_t cpus) {
  constexpr uint64_t kOwnDescriptors = 96;
  uint64_t count = kOwnDescriptors + cpus;
  for (const Group& group : plan.groups) {
    for (const Evsel& member : group.members) {
      // Cycles may become a clock, and a clock may have a timer.
      const bool may_be_clock = member.IsClock() || member.meaning == Meaning::kCycles;
      const size_t timers = may_be_clock && group.members.size() > 1 ? 1 : 0;
      const size_t twins = HasTwin(group, member) ? 1 : 0;
      count += member.cpus.size() * (member.can_sample ? 2 + timers + twins : 1);
    }
  }
  return count;
}

}  // namespace pmuagent
