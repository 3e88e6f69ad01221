#include <re2/re2.h>
#include <sys/stat.h>

#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "agent/base/clock.h"
#include "agent/base/log.h"
#include "agent/base/output_file.h"
#include "agent/base/text.h"
#include "agent/cli/commands.h"
#include "agent/cli/report_inputs.h"
#include "agent/fleet/server_client.h"
#include "agent/profile/analysis/comparison.h"
#include "agent/profile/analysis/gate.h"
#include "agent/profile/analysis/stored_metrics.h"
#include "agent/profile/model/names.h"
#include "agent/profile/model/private_text.h"
#include "agent/profile/view/view_checks.h"
#include "agent/render/text/comparison_report.h"
#include "agent/render/text/summary.h"
#include "agent/target/elf/debug_files.h"
#include "agent/target/elf/debuginfod.h"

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

absl::StatusOr<Stretch> ToStretch(const ReportArguments& arguments) {
  const auto parse = [](StringView flag, const std::string& text) -> absl::StatusOr<uint64_t> {
    static const RE2 zero(R"(\s*0*\.?0+\s*(?i:m?s)?\s*)");
    const absl::StatusOr<uint64_t> time_ns = RE2::FullMatch(text, zero) ? 0 : ParseDurationNs(text);
    return time_ns.ok() ? time_ns : UsageError(flag, ": ", time_ns.status().message());
  };
  Stretch stretch;
  if (arguments.from) {
    ASSIGN_OR_RETURN(stretch.from_ns, parse("--from", *arguments.from));
  }
  if (arguments.to) {
    ASSIGN_OR_RETURN(stretch.to_ns, parse("--to", *arguments.to));
  }
  if (stretch.from_ns < stretch.to_ns) return stretch;
  return UsageError("--to must be later than --from; both count from the profile's start");
}

absl::StatusOr<double> ParseLimit(const std::string& typed, bool compares) {
  if (!compares) return UsageError("--fail-above does nothing alone; add --base");
  double percent = 0;
  if (absl::SimpleAtod(absl::StripSuffix(absl::StripAsciiWhitespace(typed), "%"), &percent) &&
      percent >= 0 && std::isfinite(percent))
    return percent / 100;
  return UsageError("--fail-above cannot be '", typed, "'; give a percentage such as 5 or 2.5%");
}

absl::StatusOr<int> ApplyGate(double limit, const MergedFiles& base, const MergedFiles& now,
                              const View& view) {
  constexpr int kStatusOfDoubt = 2;
  constexpr int kStatusOfRegression = 3;
  ASSIGN_OR_RETURN(const GateVerdict verdict,
                   JudgeAgainstBase(now.profile, view, limit, base.runs, now.runs));
  for (const std::string& line : DescribeVerdict(verdict, limit, now.profile, view)) LogInfo(line);
  if (verdict.outcome == GateVerdict::kCannotTell) return kStatusOfDoubt;
  return verdict.outcome == GateVerdict::kFails ? kStatusOfRegression : 0;
}

absl::Status CheckCombination(const ReportArguments& arguments, const std::vector<Output>& outputs,
                              bool compares) {
  const bool annotates = !arguments.annotation.function.empty();
  if (!annotates && !(arguments.annotation.binary.empty() &&
                      (arguments.annotation.source_folder.empty() ||
                       (Writes(outputs, Format::kHtml) && arguments.show.with_source)))) {
    return UsageError(
        "--binary and --source-dir do nothing alone; add --annotate SYMBOL, or --source for a "
        "page");
  }
  if ((arguments.show.tree || arguments.show.callers) &&
      (compares || annotates || arguments.header)) {
    return UsageError(
        "--tree and --callers go with none of --base, --annotate and --header; to "
        "compare callers, write -o FILE.html");
  }
  if (arguments.fail_above && arguments.header)
    return UsageError("--fail-above does not go with --header; run them apart");
  if (annotates && (compares || arguments.header))
    return UsageError("--annotate goes with neither --base nor --header; run them apart");
  if ((annotates || arguments.header) &&
      (outputs.size() > 1 || outputs.front().format != Format::kText)) {
    return UsageError(annotates ? "--annotate" : "--header",
                      " writes one text; leave out --format, and give -o at most one .txt file");
  }
  if (compares && (Writes(outputs, Format::kPprof) || Writes(outputs, Format::kSpeedscope) ||
                   Writes(outputs, Format::kFirefox))) {
    return UsageError(
        "a comparison is not a profile, and cannot be stored as one; write .html, .svg, .txt, "
        ".json or .folded");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<bool>> IsPerRun(const std::string& typed, bool compares) {
  const std::string per = absl::AsciiStrToLower(absl::StripAsciiWhitespace(typed));
  if (typed.empty()) return std::nullopt;
  if (!compares) return UsageError("--per does nothing alone; add --base");
  if (per == "run" || per == "second") return per == "run";
  return UsageError("--per cannot be '", typed, "'; give run or second");
}

absl::Status CheckServer(const ReportArguments& arguments, const View& view) {
  const ServerSettings& server = arguments.pyroscope;
  if (server.url.empty()) {
    if ((server.tenant + server.user + server.token_file + server.ca_file).empty())
      return absl::OkStatus();
    return UsageError(
        "--tenant, --user, --token-file and --ca-file do nothing alone; add --pyroscope URL");
  }
  if (!arguments.paths.empty())
    return UsageError(
        "--pyroscope takes the place of files; leave them out, or give one as --base");
  if (!arguments.cgroup.empty() || arguments.from || arguments.to)
    return UsageError("Pyroscope has no cgroups or timelines; use --query, --since and --until");
  for (const SortKey::Kind key : {SortKey::kPid, SortKey::kTid, SortKey::kCgroup, SortKey::kCpu}) {
    if (view.SortsBy(key))
      return UsageError("Pyroscope keeps no ", SortKeyName(key),
                        "; sort by comm, or by a label such as host or unit");
  }
  return CheckServerSettings("--pyroscope", server);
}

// --value may name a metric that nothing has asked for yet.
std::vector<std::string> MetricsOf(const ReportArguments& arguments, const Profile& profile) {
  std::vector<std::string> metrics = arguments.metrics;
  Profile trial{.events = profile.events, .metrics = profile.metrics};
  AddMetrics(metrics, trial).IgnoreError();
  const std::string& value = arguments.show.value;
  if (!ChooseValue(trial.events, value, trial.metrics).ok() && AddMetrics({value}, trial).ok())
    metrics.push_back(value);
  return metrics;
}

absl::StatusOr<MergedFiles> LoadBase(const ReportArguments& arguments,
                                     const std::vector<std::string>& paths,
                                     const LoadOptions& options,
                                     const std::vector<std::string>& metrics,
                                     std::optional<bool> per_run, MergedFiles& now) {
  ASSIGN_OR_RETURN(
      MergedFiles base,
      LoadSide(paths, arguments.base.empty() ? arguments.pyroscope : ServerSettings{}, options));
  // If the base lacks a metric's events, the comparison says so.
  AddMetrics(metrics, base.profile).IgnoreError();
  std::vector<std::string>& warnings = now.profile.warnings;
  if (!arguments.base_query &&
      std::any_of(base.files.begin(), base.files.end(),
                  [&](const auto& file) { return now.files.contains(file); })) {
    warnings.emplace_back(
        "some profiles are on both sides, which hides change; name other files, or part them with "
        "--base-until and --since");
  }
  RETURN_IF_ERROR(AlignForComparison(base.profile, now.profile, per_run));
  return base;
}

// An input may be replaced only by a profile that has all of it, as when files are merged into one.
absl::Status CheckLosesNoInput(const std::vector<Output>& outputs, const LoadOptions& options,
                               const View& view, const MergedFiles& now, const MergedFiles& base) {
  const bool keeps_all = options.filter.keeps_all() && options.selector.is_empty() &&
                         options.stretch.is_everything() && options.times.is_everything() &&
                         view.base == nullptr;
  for (const Output& output : outputs) {
    if (keeps_all && (Writes({output}, Format::kPprof) || output.format == Format::kFolded))
      continue;
    for (const OutputFile& file : FilesOf(output, now.profile, view)) {
      struct stat status {};
      if (stat(file.path.c_str(), &status) != 0) continue;
      const std::pair id(status.st_dev, status.st_ino);
      if (now.inputs.contains(id) || base.inputs.contains(id))
        return UsageError("-o would replace the input ", file.path,
                          " with only a part of what it holds; write to another file");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> RunReport(const ReportArguments& arguments) {
  const bool compares = !arguments.base.empty() || arguments.base_times.since ||
                        arguments.base_times.until || arguments.base_query;
  ASSIGN_OR_RETURN(View view, ToView(arguments.show, true));
  RETURN_IF_ERROR(CheckServer(arguments, view));
  // Programs and libraries are often renamed from build to build.
  if (compares && arguments.show.sort.empty()) view.sort = {SortKey::kSymbol};
  ASSIGN_OR_RETURN(const std::vector<Output> outputs,
                   PlanOutputs(arguments.show.outputs, arguments.show.format));
  RETURN_IF_ERROR(CheckCombination(arguments, outputs, compares));
  ASSIGN_OR_RETURN(const std::optional<bool> per_run, IsPerRun(arguments.per, compares));
  RETURN_IF_ERROR(CheckViewIsShown(view, outputs));
  if (arguments.show.with_source) view.sources = View::kPublicSourcesToo;
  view.source_folder = arguments.annotation.source_folder;
  double limit = 0;
  if (arguments.fail_above) {
    ASSIGN_OR_RETURN(limit, ParseLimit(*arguments.fail_above, compares));
  }
  const bool debuginfod = arguments.annotation.naming.debuginfod;
  if (debuginfod) RETURN_IF_ERROR(CheckDebuginfod());
  LoadOptions options{.naming = {NeedsSourceLines(view, outputs), debuginfod},
                      .merge_threads = arguments.show.merge_threads,
                      .strict = arguments.strict,
                      .keeps_run_totals = arguments.fail_above.has_value(),
                      .keeps_arguments = arguments.show.with_arguments};
  ASSIGN_OR_RETURN(options.stretch, ToStretch(arguments));
  ASSIGN_OR_RETURN(options.step_ns, ParseStepNs(arguments.timeline));
  if (options.step_ns == 0 && !options.stretch.is_everything()) options.step_ns = kDefaultStepNs;
  ASSIGN_OR_RETURN(options.filter,
                   SampleFilter::Make(arguments.comm, arguments.cgroup, arguments.focus));

  const std::vector<std::string> paths =
      arguments.paths.empty() ? std::vector<std::string>{kDefaultProfile} : arguments.paths;
  const uint64_t now_ns = ReadClockNs(CLOCK_REALTIME);
  const std::vector<std::string>& base_paths = arguments.base.empty() ? paths : arguments.base;
  ASSIGN_OR_RETURN(options.selector, LabelSelector::Parse(arguments.query));
  for (const SortKey& key : view.sort) {
    if (key.kind == SortKey::kLabel) options.sorted_labels.push_back(key.label);
  }
  LoadOptions base_options = options;
  ASSIGN_OR_RETURN(base_options.selector,
                   LabelSelector::Parse(arguments.base_query.value_or(arguments.query)));
  ASSIGN_OR_RETURN(options.times, ToTimeRange(arguments.times, now_ns));
  ASSIGN_OR_RETURN(base_options.times, ToTimeRange(arguments.base_times, now_ns));
  if (arguments.base_query && base_options.times.is_everything()) {
    base_options.times = options.times;
  } else if (compares && base_paths == paths) {
    PartAtOneTime(base_options.times, options.times);
  }
  ASSIGN_OR_RETURN(MergedFiles now, LoadSide(paths, arguments.pyroscope, options));
  Profile& profile = now.profile;
  if (Writes(outputs, Format::kPprof) && !arguments.show.with_source &&
      profile.target.kind != Subject::kRuns)
    HidePrivateFolders(profile, IsOthersPrivateHome);
  RETURN_IF_ERROR(ResolveLabelKeys(profile, view));
  if (std::string warning = WarningOfMixedCpus(profile, view); !warning.empty())
    profile.warnings.push_back(std::move(warning));
  const std::vector<std::string> metrics = MetricsOf(arguments, profile);
  RETURN_IF_ERROR(AddMetrics(metrics, profile));
  const bool has_data = profile.HasDataAddresses();
  if (has_data && !compares) SortByData(arguments.show, view);
  if (!has_data && (view.SortsBy(SortKey::kData) || view.SortsBy(SortKey::kCacheline)))
    profile.warnings.emplace_back("the profile has no data addresses; record it with --data");
  if (!arguments.timeline.empty() && profile.step_ns == 0)
    profile.warnings.emplace_back("the profile has no timeline; record it with --timeline");
  if (!arguments.timeline.empty() && profile.step_ns != 0 && profile.step_ns != options.step_ns)
    profile.warnings.emplace_back(
        "a stored timeline keeps its own steps; --timeline=STEP is for perf.data and for "
        "recording");
  MergedFiles base;
  if (compares) {
    ASSIGN_OR_RETURN(base, LoadBase(arguments, base_paths, base_options, metrics, per_run, now));
    if (const std::string warning = WarningOfMixedCpus(base.profile, view); !warning.empty())
      profile.warnings.push_back("in the base: " + warning);
    view.base = &base.profile;
    view.draws_comms = arguments.show.sort.empty() && HaveTheSameComms(base.profile, profile);
  }
  RETURN_IF_ERROR(CheckLosesNoInput(outputs, options, view, now, base));
  // After `--base old/*`, the shell has put all but the first on the wrong side.
  if (arguments.base.size() == 1 && paths.size() > 1) {
    LogInfo(absl::StrCat(
        "the base is only ", arguments.base.front(), ", and the other ", paths.size(),
        " are compared with it; for more in the base, name a folder or repeat --base"));
  }
  WarnOfEmptySortKeys(view, profile);
  for (const std::string& warning : profile.warnings) LogWarning(warning);

  if (arguments.header) {
    RETURN_IF_ERROR(WriteText(outputs.front(),
                              (compares ? "base: " + FormatHeader(base.profile) + "\nnow: " : "") +
                                  FormatHeader(profile)));
  } else if (!arguments.annotation.function.empty()) {
    ASSIGN_OR_RETURN(view.value,
                     ChooseValue(profile.events, arguments.show.value, profile.metrics));
    if (outputs.front().path.empty()) view.width = TerminalWidth();
    ASSIGN_OR_RETURN(const std::string text, Annotate(profile, view, arguments.annotation));
    RETURN_IF_ERROR(WriteText(outputs.front(), text));
  } else {
    RETURN_IF_ERROR(Show(arguments.show, outputs, view, profile));
  }
  return arguments.fail_above ? ApplyGate(limit, base, now, view) : 0;
}

}  // namespace pmuagent
