#include "agent/collect/stat/count_runs.h"

#include "agent/base/log.h"
#include "agent/collect/perf/host_description.h"
#include "agent/collect/session/lifetime.h"
#include "agent/collect/session/planned_run.h"
#include "agent/collect/sources/run_checks.h"
#include "agent/collect/stat/slice_counters.h"
#include "agent/collect/stat/task_counters.h"
#include "agent/profile/analysis/metric_columns.h"

namespace pmuagent {
namespace {

absl::StatusOr<std::unique_ptr<Counting>> OpenCounters(const PlannedRun& run) {
  const Plan& plan = run.events.plan;
  const RecordOptions& options = run.request.options;
  if (TaskCounters::CanCount(plan, options)) return TaskCounters::Open(*run.host, plan, options);
  absl::Status why_no_bpf;
  if (!options.no_bpf) {
    auto counters = SliceCounters::Open(*run.host, plan, options);
    if (!IsLackOfBpf(counters.status())) return counters;
    why_no_bpf = counters.status();
  }
  RETURN_IF_ERROR(CheckRunWithoutBpf(plan, options, why_no_bpf));
  return TaskCounters::Open(*run.host, plan, options);
}

class StatRunner {
 public:
  StatRunner(PlannedRun& planned, const Intervals& intervals, CountedRuns& counted)
      : planned_(planned), intervals_(intervals), counted_(counted) {}

  // Returns COMMAND's status.
  absl::StatusOr<int> RunOnce(bool stdout_is_data, bool& was_stopped) {
    constexpr uint64_t kLookForEndNs = 250 * kNsPerMs;
    RETURN_IF_ERROR(Open(stdout_is_data));
    RETURN_IF_ERROR(counting_->Start());
    read_ns_ = MonotonicNs();
    wall_offset_ns_ = ReadClockNs(CLOCK_REALTIME) - read_ns_;
    RETURN_IF_ERROR(lifetime_.Start(read_ns_));
    run_ = {};
    for (uint64_t due_ns = intervals_.length_ns != 0 ? read_ns_ + intervals_.length_ns : UINT64_MAX;
         !lifetime_.IsOver([this] { return HaveTasksEnded(); });) {
      if (MonotonicNs() >= due_ns) {
        RETURN_IF_ERROR(Read());
        while (due_ns <= MonotonicNs()) due_ns += intervals_.length_ns;
      }
      RETURN_IF_ERROR(
          counting_->Run(std::min({lifetime_.end_ns(), due_ns, MonotonicNs() + kLookForEndNs}),
                         lifetime_.stop_fds()));
    }
    counting_->Stop();
    RETURN_IF_ERROR(Read());
    const int status = lifetime_.EndCommand(planned_.host->proc);
    was_stopped = lifetime_.was_stopped();
    return status;
  }

  absl::Status KeepRun() {
    counted_.runs.push_back(std::move(run_));
    return absl::OkStatus();
  }

 private:
  absl::Status Open(bool stdout_is_data) {
    counting_.reset();
    RETURN_IF_ERROR(lifetime_.Prepare(planned_.request, stdout_is_data, inheritance_));
    auto opened = OpenCounters(planned_);
    if (!opened.ok())
      return WithMetricsThatExist(opened.status(), planned_.host->machine, planned_.events);
    counting_ = *std::move(opened);
    if (counted_.runs.empty()) {
      for (const std::string& warning : counting_->warnings()) LogWarning(warning);
    }
    return absl::OkStatus();
  }

  bool HaveTasksEnded() const {
    const Target& target = planned_.request.options.target;
    const std::vector<uint32_t>& tasks = target.tids.empty() ? target.pids : target.tids;
    return !tasks.empty() && std::ranges::none_of(tasks, [&](uint32_t id) {
      return planned_.host->proc.LiveFolder(id).has_value();
    });
  }

  absl::Status Read() {
    const uint64_t before_ns = std::exchange(read_ns_, MonotonicNs());
    Profile part{.start_ns = before_ns + wall_offset_ns_,
                 .end_ns = read_ns_ + wall_offset_ns_,
                 .duration_ns = read_ns_ - before_ns,
                 .target = SubjectOf(planned_.request),
                 .warnings = counting_->warnings()};
    ASSIGN_OR_RETURN(part.events, counting_->Read());
    part.metrics = WithReasonsForStandIns(planned_.events.metrics, part.events);
    for (Event& event : part.events) event.duration_ns = part.duration_ns;
    AddCountedPart(part, run_);
    if (intervals_.show) return intervals_.show(part, run_);
    if (intervals_.length_ns != 0) counted_.intervals.push_back(std::move(part));
    return absl::OkStatus();
  }

  PlannedRun& planned_;
  const Intervals& intervals_;
  CountedRuns& counted_;
  const Inheritance inheritance_;
  Lifetime lifetime_;
  std::unique_ptr<Counting> counting_;
  Profile run_;
  uint64_t read_ns_ = 0;
  uint64_t wall_offset_ns_ = 0;
};

}  // namespace

absl::StatusOr<Counts> CountRuns(RunRequest request, const Intervals& intervals,
                                 bool stdout_is_data) {
  request.events.use = MetricUse::kCounting;
  request.options.counters.takes_stacks = false;
  request.options.counters.only_totals = true;
  ASSIGN_OR_RETURN(const std::unique_ptr<PlannedRun> planned, PlannedRun::Of(request));
  CountedRuns counted;
  StatRunner runner(*planned, intervals, counted);
  ASSIGN_OR_RETURN(
      const Repetition repetition,
      Repeat(request.repeats, std::bind_front(&StatRunner::RunOnce, &runner, stdout_is_data),
             std::bind_front(&StatRunner::KeepRun, &runner)));
  if (!repetition.why_fewer.empty()) LogWarning(repetition.why_fewer);
  Profile& first = counted.runs.front();
  first.hosts = {DescribeHost(planned->host->machine)};
  RETURN_IF_ERROR(CheckCounted(counted.Mean(), request.options.counters.strict));
  for (std::string& warning : WarningsOfEmptyMetrics(first.metrics, first.events))
    LogWarning(first.warnings.emplace_back(std::move(warning)));
  return Counts{std::move(counted), repetition.status};
}

}  // namespace pmuagent
