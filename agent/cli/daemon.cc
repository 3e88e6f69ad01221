#include "agent/fleet/daemon.h"

#include <re2/re2.h>
#include <sys/utsname.h>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/output_file.h"
#include "agent/base/text.h"
#include "agent/cli/record_options.h"
#include "agent/fleet/container_labels.h"
#include "agent/fleet/status_server.h"

namespace pmuagent {
namespace {

constexpr uint64_t kDaemonFrequency = 19;
constexpr size_t kMaxLabels = 16;  // Pyroscope takes 30, with its own and those of a workload.
constexpr size_t kMaxLabelBytes = 1024;

absl::StatusOr<uint64_t> ParsePackAge(StringView text) {
  if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(text), "never")) return UINT64_MAX;
  const absl::StatusOr<uint64_t> age_ns = ParseDurationNs(text);
  return age_ns.ok() ? age_ns
                     : UsageError("--pack-after: ", age_ns.status().message(), ", or never");
}

absl::StatusOr<uint64_t> ParseSize(StringView option, const std::string& text) {
  double number = 0;
  std::string prefix;
  if (RE2::FullMatch(absl::AsciiStrToLower(text), R"(\s*(\d+(?:\.\d+)?)\s*([kmgt]?)i?b?\s*)",
                     &number, &prefix)) {
    const double bytes = std::ldexp(
        number, prefix.empty() ? 0 : 10 * static_cast<int>(StringView(" kmgt").find(prefix)));
    if (bytes >= 1024 && bytes < 1e18) return static_cast<uint64_t>(bytes);
  }
  return UsageError(option, " cannot be '", text, "'; give at least 1K, written like 512M or 2G");
}

absl::StatusOr<double> ParseOverhead(StringView text) {
  double percent = 0;
  if (absl::SimpleAtod(absl::StripSuffix(absl::StripAsciiWhitespace(text), "%"), &percent) &&
      percent > 0 && percent <= 100)
    return percent / 100;
  return UsageError("--max-overhead cannot be '", text,
                    "'; give a percentage above 0 and up to 100, such as 0.5%");
}

// In a pod, uname gives the pod's name.
std::string NodeName() {
  utsname system{};
  uname(&system);
  const StringView from_kubernetes = absl::NullSafeStringView(std::getenv("NODE_NAME"));
  return Printable(from_kubernetes.empty() ? system.nodename : from_kubernetes);
}

absl::StatusOr<LabelSet> ParseLabels(const std::vector<std::string>& typed) {
  LabelSet labels;
  for (const std::string& pair : typed) {
    const std::pair<StringView, StringView> parts = absl::StrSplit(pair, absl::MaxSplits('=', 1));
    const std::string name(absl::StripAsciiWhitespace(parts.first));
    const std::string value(absl::StripAsciiWhitespace(parts.second));
    if (!RE2::FullMatch(name, R"([a-zA-Z]\w{0,62})") || value.empty() ||
        value.size() > kMaxLabelBytes || Printable(value) != value) {
      return UsageError("--label cannot be '", pair.substr(0, 100),
                        "'; write NAME=VALUE, with a name of letters, digits and _, and a "
                        "printable value of at most ",
                        kMaxLabelBytes, " bytes");
    }
    if (RE2::FullMatch(name, "comm|cgroup|pid|tid|cpu|samples_of_.*"))
      return UsageError("each sample has a label '", name, "' of its own; choose another name");
    if (labels.emplace(name, value).first->second != value)
      return UsageError("the label '", name, "' has two values; give it one");
  }
  return labels;
}

// The credentials are Pyroscope's if there is one, since a token must not go to two servers.
absl::Status SetUpServers(FleetSettings& settings) {
  ServerSettings& pyroscope = settings.pyroscope;
  ServerSettings& otlp = settings.otlp;
  for (std::string* text : {&pyroscope.url, &pyroscope.tenant, &pyroscope.user, &otlp.url})
    absl::StripAsciiWhitespace(text);
  if (otlp.url.empty() && !otlp.token_file.empty())
    return UsageError("--otlp-token-file does nothing alone; add --otlp URL");
  if (!settings.pushes() &&
      !(pyroscope.tenant + pyroscope.user + pyroscope.token_file + pyroscope.ca_file).empty())
    return UsageError(
        "--tenant, --user, --token-file and --ca-file do nothing alone; add --pyroscope URL or "
        "--otlp URL");
  otlp.ca_file = pyroscope.ca_file;
  if (pyroscope.url.empty()) {
    otlp = {otlp.url, pyroscope.tenant, pyroscope.user,
            otlp.token_file.empty() ? pyroscope.token_file : otlp.token_file, otlp.ca_file};
  }
  RETURN_IF_ERROR(CheckServerSettings("--pyroscope", pyroscope));
  return CheckServerSettings("--otlp", otlp);
}

// In a pod, the service account's token goes only to a server that the cluster has vouched for.
absl::Status SetUpPodList(FleetSettings& settings) {
  const std::string account = "/var/run/secrets/kubernetes.io/serviceaccount";
  ServerSettings& pods = settings.pods;
  absl::StripAsciiWhitespace(&pods.url);
  if (pods.url.empty() && !settings.pod_labels.empty())
    return UsageError("--pod-label does nothing alone; add --pods-url");
  for (std::string& key : settings.pod_labels) {
    absl::StripAsciiWhitespace(&key);
    RETURN_IF_ERROR(ParseLabels({NameOfPodLabel(key) + "=any"}).status());
  }
  if (absl::StartsWithIgnoreCase(pods.url, "https:") && access(account.c_str(), F_OK) == 0) {
    pods.token_file = account + "/token";
    pods.ca_file = account + "/ca.crt";
  }
  return CheckServerSettings("--pods-url", pods);
}

absl::StatusOr<FleetSettings> ToFleetSettings(const DaemonArguments& arguments) {
  FleetSettings settings = arguments.settings;
  if (arguments.interval) {
    ASSIGN_OR_RETURN(settings.interval_ns, ParseDurationNs(*arguments.interval));
  }
  // Pyroscope dates a window by its start, and takes none from more than an hour ago.
  if (settings.interval_ns < 100 * kNsPerMs || settings.interval_ns > 1800 * kNsPerSecond) {
    return UsageError("--interval cannot be '", *arguments.interval, "'; give from 100ms to 30m");
  }
  if (settings.spool.folder.empty()) return UsageError("--spool is empty; give it a folder");
  if (arguments.spool_size) {
    ASSIGN_OR_RETURN(settings.spool.most_bytes, ParseSize("--spool-size", *arguments.spool_size));
  }
  if (arguments.debuginfod_size) {
    ASSIGN_OR_RETURN(settings.debuginfod_bytes,
                     ParseSize("--debuginfod-size", *arguments.debuginfod_size));
  }
  if (arguments.spool_age) {
    ASSIGN_OR_RETURN(settings.spool.most_age_ns, ParseDurationNs(*arguments.spool_age));
  }
  if (arguments.pack_after) {
    ASSIGN_OR_RETURN(settings.spool.pack_after_ns, ParsePackAge(*arguments.pack_after));
  }
  if (arguments.max_overhead) {
    ASSIGN_OR_RETURN(settings.most_overhead, ParseOverhead(*arguments.max_overhead));
  }
  if (!settings.listen.empty()) {
    ASSIGN_OR_RETURN(settings.listen, ParseListenAddress(settings.listen));
  }
  ASSIGN_OR_RETURN(settings.labels, ParseLabels(arguments.labels));
  ASSIGN_OR_RETURN(LabelSet of_file, ParseLabels(arguments.labels_of_file));
  settings.labels.merge(of_file);
  if (settings.labels.size() + settings.pod_labels.size() > kMaxLabels)
    return UsageError("there are more than ", kMaxLabels, " labels; give fewer");
  settings.labels.emplace("host", NodeName());
  RETURN_IF_ERROR(SetUpServers(settings));
  RETURN_IF_ERROR(SetUpPodList(settings));
  return settings;
}

absl::StatusOr<DaemonRequest> ToDaemonRequest(DaemonArguments arguments) {
  RecordArguments& record = arguments.record;
  if (!record.frequency && !record.period) record.frequency = absl::StrCat(kDaemonFrequency);
  DaemonRequest request{.allows_pid_namespace = arguments.allow_pid_namespace};
  ASSIGN_OR_RETURN(request.settings, ToFleetSettings(arguments));
  ASSIGN_OR_RETURN(request.run, ToRunRequest(record, {}, {{Format::kPprof}}));
  request.run.naming.source_lines = arguments.source_lines;
  RecordOptions& options = request.run.options;
  options.stacks.keep_tid = options.stacks.data_addresses;  // False sharing is between threads.
  options.has_windows = options.capacities.is_frugal = true;
  request.run.reloads_at_hang_up = true;
  return request;
}

}  // namespace

absl::StatusOr<int> RunDaemon(const DaemonArguments& arguments,
                              const ReadDaemonArguments& read_again) {
  ASSIGN_OR_RETURN(DaemonRequest request, ToDaemonRequest(arguments));
  if (arguments.check_config) {
    ASSIGN_OR_RETURN(const bool has_tried_events, CheckDaemon(std::move(request)));
    RETURN_IF_ERROR(
        WriteStdout(absl::StrCat("The configuration is valid",
                                 has_tried_events ? "" : ", as far as this user can tell", ".\n")));
    return 0;
  }
  return ProfileForEver(std::move(request), [&]() -> absl::StatusOr<DaemonRequest> {
    ASSIGN_OR_RETURN(DaemonArguments again, read_again());
    return ToDaemonRequest(std::move(again));
  });
}

}  // namespace pmuagent
