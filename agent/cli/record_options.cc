#include "agent/cli/record_options.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "agent/base/text.h"
#include "agent/collect/perf/overflow_limit.h"
#include "agent/target/elf/debuginfod.h"
#include "pmuagent/settings.h"

namespace pmuagent {
namespace {

constexpr uint64_t kCommandFrequency = 1999;

absl::StatusOr<uint64_t> ParseCount(StringView flag, StringView text, uint64_t most) {
  uint64_t value = 0;
  if (absl::SimpleAtoi(text, &value) && value > 0 && value <= most) return value;
  return UsageError(flag, " cannot be '", text, "'; give a whole number from 1 to ", most);
}

absl::StatusOr<std::vector<uint32_t>> ParseIds(StringView flag,
                                               const std::vector<std::string>& lists) {
  std::vector<uint32_t> ids;
  for (const std::string& list : lists) {
    const size_t before = ids.size();
    // pidof and pgrep separate theirs with white space.
    for (const StringView word :
         absl::StrSplit(list, absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty())) {
      ASSIGN_OR_RETURN(ids.emplace_back(), ParseId(flag, word));
    }
    if (ids.size() == before) return UsageError(flag, " is empty; give it ids such as 12,34");
  }
  return ids;
}

absl::StatusOr<Target> ToTarget(const RecordArguments& arguments) {
  if (arguments.comm == "" || arguments.cgroup == "") {
    return UsageError(arguments.comm == "" ? "--comm" : "--cgroup",
                      " is empty; give it a value or leave it out");
  }
  Target target{.comm = arguments.comm.value_or(""), .cgroup = arguments.cgroup.value_or("")};
  ASSIGN_OR_RETURN(target.pids, ParseIds("--pid", arguments.pids));
  ASSIGN_OR_RETURN(target.tids, ParseIds("--tid", arguments.tids));
  if (arguments.with_children && target.pids.empty())
    return UsageError("--with-children does nothing alone; add --pid");
  target.with_children = arguments.with_children;
  target.leaves_out_children = arguments.no_inherit;
  target.command_words = arguments.command;
  const bool by_id = !target.pids.empty() || !target.tids.empty();
  if (arguments.all_processes && by_id)
    return UsageError("-a contradicts --pid and --tid; use one of them");
  // As in perf, a command beside another target only sets the length of the run.
  target.command =
      !arguments.command.empty() && !arguments.all_processes && !by_id && target.cgroup.empty();
  if (arguments.no_inherit && !target.command && !by_id)
    return UsageError(
        "-i leaves out the children of COMMAND or --pid; add one of these, or to read a file use "
        "`pmuagent report -i FILE`");
  if (arguments.allocations && !target.command && target.pids.empty())
    return UsageError("--allocations slows every process that it probes; add --pid or -- COMMAND");
  return target;
}

absl::StatusOr<Sampling> ToSampling(const RecordArguments& arguments) {
  if (arguments.frequency && arguments.period)
    return UsageError("-F contradicts -c; use one of them");
  Sampling sampling;
  if (!arguments.command.empty()) sampling.frequency = kCommandFrequency;
  sampling.frequency = std::min(sampling.frequency, OverflowLimit::OfHost().SafeClockRate());
  if (arguments.frequency) {
    ASSIGN_OR_RETURN(sampling.frequency, ParseCount("-F", *arguments.frequency, kNsPerSecond));
  }
  if (arguments.period) {
    ASSIGN_OR_RETURN(sampling.period, ParseCount("-c", *arguments.period, INT64_MAX));
  }
  return sampling;
}

}  // namespace

absl::StatusOr<uint32_t> ParseId(StringView flag, StringView text) {
  return ParseCount(flag, text, PA_PID_LIMIT - 1);
}

absl::StatusOr<RunRequest> ToRunRequest(const RecordArguments& arguments, const View& view,
                                        const std::vector<Output>& outputs) {
  RunRequest request{.machine = arguments.machine,
                     .events = {.events = arguments.events,
                                .metrics = arguments.metrics,
                                .strict = arguments.options.counters.strict,
                                .off_cpu = arguments.off_cpu,
                                .filters = arguments.filters,
                                .allocations = arguments.allocations},
                     .options = arguments.options,
                     .naming = {NeedsSourceLines(view, outputs), arguments.naming.debuginfod},
                     .run_as = arguments.run_as,
                     .repeats = arguments.repeats,
                     .keeps_arguments = arguments.show.with_arguments,
                     .keeps_private_paths = arguments.show.with_source,
                     .merges_threads = arguments.show.merge_threads};
  RecordOptions& options = request.options;
  if (arguments.duration) {
    ASSIGN_OR_RETURN(request.duration_ns, ParseDurationNs(*arguments.duration));
  }
  ASSIGN_OR_RETURN(options.target, ToTarget(arguments));
  ASSIGN_OR_RETURN(options.counters.sampling, ToSampling(arguments));
  if (arguments.cpus) {
    ASSIGN_OR_RETURN(options.counters.cpus, ParseCpuMap(*arguments.cpus));
    if (options.counters.cpus->empty())
      return UsageError("--cpu is empty; give it a list such as 0-3,8");
  }
  if (arguments.cpus && arguments.off_cpu)
    return UsageError("a wait is on no CPU, so --off-cpu does not go with --cpu; leave one out");
  if (arguments.rotate) {
    if (options.counters.max_active_groups == 0)
      return UsageError("--rotate does nothing alone; add --max-active-groups N");
    ASSIGN_OR_RETURN(options.counters.rotate_ns, ParseDurationNs(*arguments.rotate));
  }
  if (!arguments.run_as.empty() && arguments.command.empty()) {
    return UsageError("--run-as has no command to run; add -- COMMAND");
  }
  if (request.naming.debuginfod) RETURN_IF_ERROR(CheckDebuginfod());
  if (!options.stacks.data_addresses &&
      (view.SortsBy(SortKey::kData) || view.SortsBy(SortKey::kCacheline)))
    return UsageError("--sort data and cacheline need the samples' data addresses; add --data");
  if (options.stacks.wakers && !arguments.off_cpu)
    return UsageError("--wakers does nothing alone; add --off-cpu");
  if (!options.stacks.wakers && view.SortsBy(SortKey::kWaker))
    return UsageError("--sort waker needs the stacks that end waits; add --off-cpu --wakers");
  if (arguments.allocations && arguments.cpus)
    return UsageError(
        "a block may be freed on any CPU, so --allocations does not go with --cpu; leave one out");
  ASSIGN_OR_RETURN(options.stacks.step_ns, ParseStepNs(arguments.timeline));
  if (arguments.repeats > 1 && arguments.command.empty())
    return UsageError("-r has no command to repeat; add -- COMMAND");
  options.stacks.keep_tid = true;
  options.stacks.keep_cgroup =
      view.SortsBy(SortKey::kCgroup) || Writes(outputs, Format::kPprof) || options.counters.exact;
  return request;
}

absl::StatusOr<Recording> RecordFor(const RunRequest& request, const std::vector<Output>& outputs,
                                    const std::string& value) {
  return MakeRecording(request, IsDataOnStdout(outputs), [&](Session& session) {
    return ChooseValueFor(outputs, session.source().events(), session.metrics(), value).status();
  });
}

}  // namespace pmuagent
