#include "agent/base/clock.h"
#include "agent/base/log.h"
#include "agent/base/output_file.h"
#include "agent/base/text.h"
#include "agent/cli/commands.h"
#include "agent/elf/debug_files.h"
#include "agent/formats/summary.h"
#include "agent/profile/comparison.h"
#include "agent/report/loader.h"

namespace pmuagent {
namespace {

absl::StatusOr<TimeRange> ToTimeRange(const TimeArguments& arguments, uint64_t now_ns) {
  TimeRange range;
  if (arguments.since) {
    ASSIGN_OR_RETURN(range.since_ns, ParseTimeNs(*arguments.since, now_ns));
  }
  if (arguments.until) {
    ASSIGN_OR_RETURN(range.until_ns, ParseTimeNs(*arguments.until, now_ns));
  }
  if (range.since_ns < range.until_ns) return range;
  return UsageError("no time is both since ", FormatTimeNs(range.since_ns), " and until ",
                    FormatTimeNs(range.until_ns), "; swap the two");
}

absl::Status CheckCombination(const ReportArguments& arguments, const std::vector<Output>& outputs,
                              bool compares) {
  const bool annotates = !arguments.annotation.function.empty();
  if (!annotates &&
      !(arguments.annotation.binary.empty() && arguments.annotation.source_folder.empty())) {
    return UsageError("--binary and --source-dir do nothing alone; add --annotate SYMBOL");
  }
  if (annotates && (compares || arguments.header))
    return UsageError("--annotate goes with neither --base nor --header; run them apart");
  if ((annotates || arguments.header) &&
      (outputs.size() > 1 || outputs.front().format != Format::kText)) {
    return UsageError(annotates ? "--annotate" : "--header",
                      " writes one text; leave out --format, and give -o at most one .txt file");
  }
  if (compares && Writes(outputs, Format::kPprof)) {
    return UsageError(
        "a comparison is not a profile, and cannot be stored as one; write .html, .svg, .txt, "
        ".json or .folded");
  }
  return absl::OkStatus();
}

absl::StatusOr<Profile> Load(const std::vector<std::string>& paths, const TimeArguments& times,
                             uint64_t now_ns, bool splits, LoadOptions options) {
  ASSIGN_OR_RETURN(options.times, ToTimeRange(times, now_ns));
  options.times.by_middle = splits;
  return LoadProfiles(paths, options);
}

}  // namespace

absl::StatusOr<int> RunReport(const ReportArguments& arguments) {
  const bool compares =
      !arguments.base.empty() || arguments.base_times.since || arguments.base_times.until;
  ASSIGN_OR_RETURN(View view, ToView(arguments.show));
  // Programs and libraries are often renamed from build to build.
  if (compares && arguments.show.sort.empty()) view.sort = {SortKey::kSymbol};
  ASSIGN_OR_RETURN(const std::vector<Output> outputs,
                   PlanOutputs(arguments.show.outputs, arguments.show.format));
  RETURN_IF_ERROR(CheckCombination(arguments, outputs, compares));
  const bool debuginfod = arguments.annotation.naming.debuginfod;
  if (debuginfod) RETURN_IF_ERROR(CheckDebuginfod());
  LoadOptions options{.naming = {NeedsSourceLines(view, outputs), debuginfod},
                      .merge_threads = arguments.show.merge_threads};
  ASSIGN_OR_RETURN(options.filter,
                   SampleFilter::Make(arguments.comm, arguments.cgroup, arguments.focus));

  const std::vector<std::string> paths =
      arguments.paths.empty() ? std::vector<std::string>{kDefaultProfile} : arguments.paths;
  const uint64_t now_ns = ReadClockNs(CLOCK_REALTIME);
  const bool splits = compares && (arguments.base.empty() || arguments.base == paths);
  TimeArguments times = arguments.times;
  TimeArguments base_times = arguments.base_times;
  if (splits && !times.since && !times.until) times.since = base_times.until;
  if (splits && !base_times.until) base_times.until = times.since;
  ASSIGN_OR_RETURN(Profile profile, Load(paths, times, now_ns, splits, options));
  Profile base;
  if (compares) {
    ASSIGN_OR_RETURN(base, Load(arguments.base.empty() ? paths : arguments.base, base_times, now_ns,
                                splits, options));
    if (splits && base.start_ns < profile.end_ns && profile.start_ns < base.end_ns &&
        base.hosts.size() <= 1) {
      profile.warnings.emplace_back(
          "some profiles are on both sides, which hides change; part them with --base-until and "
          "--since");
    }
    for (const std::string& warning : base.warnings) {
      if (std::count(profile.warnings.begin(), profile.warnings.end(), warning) == 0)
        profile.warnings.push_back("in the base: " + warning);
    }
    RETURN_IF_ERROR(AlignForComparison(base, profile));
    view.base = &base;
  }
  if (view.SortsBy(SortKey::kTid) && std::none_of(profile.tasks.begin(), profile.tasks.end(),
                                                  [](const Task& task) { return task.tid != 0; })) {
    profile.warnings.emplace_back("the profile has no thread ids; record it with --sort tid");
  }
  for (const std::string& warning : profile.warnings) LogWarning(warning);

  if (arguments.header) {
    RETURN_IF_ERROR(WriteText(
        outputs.front(),
        (compares ? "base: " + FormatHeader(base) + "\nnow: " : "") + FormatHeader(profile)));
  } else if (!arguments.annotation.function.empty()) {
    ASSIGN_OR_RETURN(view.value, ChooseValue(profile.events, arguments.show.value));
    ASSIGN_OR_RETURN(const std::string text, Annotate(profile, view, arguments.annotation));
    RETURN_IF_ERROR(WriteText(outputs.front(), text));
  } else {
    RETURN_IF_ERROR(Show(arguments.show, outputs, view, profile));
  }
  return 0;
}

}  // namespace pmuagent
