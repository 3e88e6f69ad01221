#include <absl/strings/numbers.h>

#include "agent/base/log.h"
#include "agent/base/output_file.h"
#include "agent/base/text.h"
#include "agent/cli/child_command.h"
#include "agent/cli/commands.h"
#include "agent/cli/planned_events.h"
#include "agent/cli/record_options.h"
#include "agent/cli/recording.h"
#include "agent/cli/stop_signals.h"
#include "agent/codecs/stat_json.h"
#include "agent/events/planner.h"
#include "agent/perf/host_description.h"
#include "agent/profile/metric_columns.h"
#include "agent/record/run_checks.h"
#include "agent/render/stat_report.h"
#include "agent/stat/slice_counters.h"
#include "agent/stat/task_counters.h"

namespace pmuagent {
namespace {

constexpr uint64_t kShortestIntervalNs = 10 * kNsPerMs;
constexpr uint64_t kLookForEndNs = 250 * kNsPerMs;

std::vector<std::string> EventsToCount(const RecordArguments& arguments, const Machine& machine) {
  if (!arguments.events.empty() || !arguments.metrics.empty()) return arguments.events;
  // Without a PMU, cpu-clock takes the place of cycles.
  return {kDefaultEvents, absl::StrCat(machine.has_core_pmu() ? "cpu-clock," : "",
                                       "page-faults,context-switches,cpu-migrations")};
}

// Counts one run after another.
class StatRunner {
 public:
  StatRunner(const RecordArguments& arguments, RecordOptions options, const RecordedHost& host,
             const PlannedEvents& planned)
      : arguments_(arguments), options_(std::move(options)), host_(host), planned_(planned) {
    signals_.Catch();
  }

  struct Timing {
    uint64_t duration_ns = UINT64_MAX;
    uint64_t interval_ns = 0;
    bool prints_intervals = false;
  };

  // Returns COMMAND's status.
  absl::StatusOr<int> RunOnce(const Timing& timing, bool stdout_is_data) {
    RETURN_IF_ERROR(Open(stdout_is_data));
    RETURN_IF_ERROR(counting_->Start());
    const uint64_t start_ns = read_ns_ = MonotonicNs();
    wall_offset_ns_ = ReadClockNs(CLOCK_REALTIME) - start_ns;
    if (command_) RETURN_IF_ERROR(command_->Release());
    const uint64_t end_ns = start_ns + std::min(timing.duration_ns, UINT64_MAX - start_ns);
    counted_.runs.emplace_back();
    for (uint64_t due_ns = timing.interval_ns != 0 ? start_ns + timing.interval_ns : UINT64_MAX;
         !HasEnded(end_ns);) {
      if (MonotonicNs() >= due_ns) {
        RETURN_IF_ERROR(Read(timing));
        while (due_ns <= MonotonicNs()) due_ns += timing.interval_ns;
      }
      RETURN_IF_ERROR(counting_->Run(
          std::min({end_ns, due_ns, MonotonicNs() + kLookForEndNs}),
          command_ ? std::vector{signals_.fd(), command_->exit_fd()} : std::vector{signals_.fd()}));
    }
    counting_->Stop();
    RETURN_IF_ERROR(Read(timing));
    if (!command_) return 0;
    if (signals_.is_from_terminal()) command_->HasEnded(1000);
    return command_->End(host_.proc);
  }

  bool was_stopped() { return signals_.HaveCome(); }
  CountedRuns& counted() { return counted_; }

 private:
  absl::Status Open(bool stdout_is_data) {
    counting_.reset();
    if (!arguments_.command.empty()) {
      ASSIGN_OR_RETURN(command_, ChildCommand::Fork(arguments_.command, arguments_.run_as,
                                                    stdout_is_data, inheritance_));
      options_.target.command_pid = command_->pid();
    }
    auto opened = OpenCounters();
    if (!opened.ok()) return WithMetricsThatExist(opened.status(), host_.machine, planned_);
    counting_ = *std::move(opened);
    if (counted_.runs.empty()) {
      for (const std::string& warning : counting_->warnings()) LogWarning(warning);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Counting>> OpenCounters() const {
    const Plan& plan = planned_.plan;
    if (TaskCounters::CanCount(plan, options_)) return TaskCounters::Open(host_, plan, options_);
    absl::Status why_no_bpf;
    if (!options_.no_bpf) {
      auto counters = SliceCounters::Open(host_, plan, options_);
      if (!IsLackOfBpf(counters.status())) return counters;
      why_no_bpf = counters.status();
    }
    RETURN_IF_ERROR(CheckRunWithoutBpf(plan, options_, why_no_bpf));
    return TaskCounters::Open(host_, plan, options_);
  }

  bool HasEnded(uint64_t end_ns) {
    if (signals_.HaveCome() || MonotonicNs() >= end_ns) return true;
    if (command_) return command_->HasEnded();
    const std::vector<uint32_t>& tasks =
        options_.target.tids.empty() ? options_.target.pids : options_.target.tids;
    return !arguments_.duration && !tasks.empty() && std::ranges::none_of(tasks, [&](uint32_t id) {
      return host_.proc.LiveFolder(id).has_value();
    });
  }

  absl::Status Read(const Timing& timing) {
    const uint64_t before_ns = std::exchange(read_ns_, MonotonicNs());
    Profile part{.start_ns = before_ns + wall_offset_ns_,
                 .end_ns = read_ns_ + wall_offset_ns_,
                 .duration_ns = read_ns_ - before_ns,
                 .target = DescribeTarget(arguments_, options_),
                 .warnings = counting_->warnings()};
    ASSIGN_OR_RETURN(part.events, counting_->Read());
    part.metrics = WithReasonsForStandIns(planned_.metrics, part.events);
    for (Event& event : part.events) event.duration_ns = part.duration_ns;
    Profile& run = counted_.runs.back();
    const bool is_first = run.events.empty();
    AddCountedPart(part, run);
    if (timing.interval_ns == 0) return absl::OkStatus();
    if (timing.prints_intervals)
      return WriteStdout((is_first ? FormatIntervalHeadings(part) : "") +
                         FormatInterval(part, run.start_ns));
    counted_.intervals.push_back(std::move(part));
    return absl::OkStatus();
  }

  const RecordArguments& arguments_;
  RecordOptions options_;
  const RecordedHost& host_;
  const PlannedEvents& planned_;
  const Inheritance inheritance_;
  StopSignals signals_;
  std::unique_ptr<ChildCommand> command_;
  std::unique_ptr<Counting> counting_;
  CountedRuns counted_;
  uint64_t read_ns_ = 0;
  uint64_t wall_offset_ns_ = 0;
};

absl::StatusOr<StatRunner::Timing> ToTiming(const StatArguments& arguments,
                                            const std::vector<Output>& outputs) {
  StatRunner::Timing timing;
  if (arguments.record.duration) {
    ASSIGN_OR_RETURN(timing.duration_ns, ParseDurationNs(*arguments.record.duration));
  }
  if (!arguments.interval) return timing;
  if (arguments.record.repeats > 1) return UsageError("-I contradicts -r; use one of them");
  ASSIGN_OR_RETURN(timing.interval_ns, ParseDurationNs(*arguments.interval));
  if (timing.interval_ns < kShortestIntervalNs)
    return UsageError("-I cannot be '", *arguments.interval, "'; give at least 10ms");
  if (uint64_t seconds = 0; absl::SimpleAtoi(*arguments.interval, &seconds) && seconds >= 100)
    LogWarning(absl::StrCat("-I ", seconds,
                            " means seconds here, and not perf's milliseconds; for those write -I ",
                            seconds, "ms"));
  timing.prints_intervals = outputs.front().path.empty() && outputs.front().format == Format::kText;
  return timing;
}

}  // namespace

absl::StatusOr<int> RunStat(const StatArguments& arguments) {
  const RecordArguments& record = arguments.record;
  ASSIGN_OR_RETURN(const std::vector<Output> outputs,
                   PlanOutputs(record.show.outputs, record.show.format));
  if (std::ranges::any_of(outputs, [](const Output& output) {
        return output.format != Format::kText && output.format != Format::kJson;
      }))
    return UsageError("stat takes no stacks, so it writes only text and JSON; use .txt or .json");
  ASSIGN_OR_RETURN(const StatRunner::Timing timing, ToTiming(arguments, outputs));
  ASSIGN_OR_RETURN(RecordOptions options, ToRecordOptions(record, {}, outputs));
  options.takes_stacks = false;
  options.only_totals = true;
  ASSIGN_OR_RETURN(const DescribedHost described, DescribedHost::Read(record.machine));
  const Machine& machine = described.machine;
  ASSIGN_OR_RETURN(
      const PlannedEvents planned,
      PlanRequest(machine, {EventsToCount(record, machine), record.metrics, options.strict, false,
                            MetricUse::kCounting, record.filters}));
  ASSIGN_OR_RETURN(const RecordedHost host, RecordedHost::Of(machine));
  RETURN_IF_ERROR(CheckRun(host, planned.plan, options));

  StatRunner runner(record, options, host, planned);
  CountedRuns& counted = runner.counted();
  int status = 0;
  while (counted.runs.size() < record.repeats && (counted.runs.empty() || !runner.was_stopped())) {
    ASSIGN_OR_RETURN(const int own,
                     runner.RunOnce(timing, outputs.front().path.empty() &&
                                                outputs.front().format == Format::kJson));
    // A run that was cut short would pull the mean down.
    if (counted.runs.size() > 1 && (runner.was_stopped() || own != status)) {
      counted.runs.pop_back();
      if (runner.was_stopped()) break;
      LogWarning(WarningOfOddRun(counted.runs.size(), own, status));
      status = std::max(status, own);
      break;
    }
    status = own;
  }
  Profile& first = counted.runs.front();
  first.hosts = {DescribeHost(machine)};
  RETURN_IF_ERROR(CheckCounted(counted.Mean(), options.strict));
  for (std::string& warning : WarningsOfEmptyMetrics(first.metrics, first.events))
    LogWarning(first.warnings.emplace_back(std::move(warning)));
  absl::Status written;
  for (const Output& output : outputs)
    written.Update(
        WriteText(output, output.format == Format::kJson
                              ? FormatStatJson(counted)
                              : (timing.prints_intervals ? "\n" : "") + FormatStatText(counted)));
  RETURN_IF_ERROR(written);
  return status;
}

}  // namespace pmuagent
