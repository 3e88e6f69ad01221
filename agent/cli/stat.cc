#include <absl/strings/numbers.h>

#include "agent/base/log.h"
#include "agent/base/output_file.h"
#include "agent/base/text.h"
#include "agent/cli/commands.h"
#include "agent/cli/record_options.h"
#include "agent/collect/stat/count_runs.h"
#include "agent/formats/codecs/stat_json.h"
#include "agent/render/text/stat_report.h"

namespace pmuagent {
namespace {

constexpr uint64_t kShortestIntervalNs = 10 * kNsPerMs;

absl::StatusOr<Intervals> ToIntervals(const StatArguments& arguments, const Output& first) {
  Intervals intervals;
  if (!arguments.interval) return intervals;
  if (arguments.record.repeats > 1) return UsageError("-I contradicts -r; use one of them");
  ASSIGN_OR_RETURN(intervals.length_ns, ParseDurationNs(*arguments.interval));
  if (intervals.length_ns < kShortestIntervalNs)
    return UsageError("-I cannot be '", *arguments.interval, "'; give at least 10ms");
  if (uint64_t seconds = 0; absl::SimpleAtoi(*arguments.interval, &seconds) && seconds >= 100)
    LogWarning(absl::StrCat("-I ", seconds,
                            " means seconds here, and not perf's milliseconds; for those write -I ",
                            seconds, "ms"));
  if (!first.path.empty() || first.format != Format::kText) return intervals;
  intervals.show = [](const Profile& interval, const Profile& run) {
    return WriteStdout((interval.start_ns == run.start_ns ? FormatIntervalHeadings(interval) : "") +
                       FormatInterval(interval, run.start_ns));
  };
  return intervals;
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
  ASSIGN_OR_RETURN(const Intervals intervals, ToIntervals(arguments, outputs.front()));
  ASSIGN_OR_RETURN(const RunRequest request, ToRunRequest(record, {}, outputs));
  ASSIGN_OR_RETURN(const Counts counts, CountRuns(request, intervals, IsDataOnStdout(outputs)));
  absl::Status written;
  for (const Output& output : outputs)
    written.Update(
        WriteText(output, output.format == Format::kJson
                              ? FormatStatJson(counts.counted)
                              : (intervals.show ? "\n" : "") + FormatStatText(counts.counted)));
  RETURN_IF_ERROR(written);
  return counts.status;
}

}  // namespace pmuagent
