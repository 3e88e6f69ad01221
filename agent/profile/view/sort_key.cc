#include "agent/profile/view/sort_key.h"

#include <array>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "agent/profile/model/names.h"
#include "agent/profile/model/stack_summary.h"

namespace pmuagent {
namespace {

constexpr std::array<StringView, 11> kKeyNames = {"comm", "pid",    "tid",       "cgroup",
                                                  "cpu",  "data",   "cacheline", "waker",
                                                  "dso",  "symbol", "srcline"};

absl::Status NoSuchSortKey(StringView typed, const std::set<std::string>& labels) {
  return UsageError("cannot sort by '", typed, "'; use any of ", absl::StrJoin(kKeyNames, ","),
                    ", or in `report` a label of the daemon's, such as ",
                    labels.empty() ? "host,service_name" : absl::StrJoin(labels, ","));
}

}  // namespace

std::string SampleLabel(const SortKey& key, const Profile& profile, const Sample& sample) {
  const Task& task = profile.tasks[sample.task];
  switch (key.kind) {
    case SortKey::kComm:
      return task.comm;
    case SortKey::kPid:
      return task.pid == 0 ? "-" : absl::StrCat(task.pid);
    case SortKey::kTid:
      return task.tid == 0 ? "-" : absl::StrCat(task.tid);
    case SortKey::kCgroup:
      return task.cgroup;
    case SortKey::kCpu:
      return sample.cpu == kUnknownCpu ? "-" : absl::StrCat(sample.cpu);
    case SortKey::kData:
    case SortKey::kCacheline: {
      const std::optional<DataAccess>& access = profile.ContextOf(sample).data;
      if (!access) return kNoAddress;
      return key == SortKey::kData ? access->name : CacheLineName(access->line);
    }
    case SortKey::kWaker: {
      const std::optional<Waker>& waker = profile.ContextOf(sample).waker;
      return waker ? SummaryOf(profile, waker->comm, waker->stack) : "-";
    }
    case SortKey::kLabel:
      return task.labels.contains(key.label) ? task.labels.at(key.label) : "-";
    default:
      return "";
  }
}

absl::StatusOr<std::vector<SortKey>> ParseSortKeys(StringView list, bool takes_labels) {
  std::vector<SortKey> keys;
  for (const StringView typed : absl::StrSplit(list, ',')) {
    std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(typed));
    if (name == "sym") name = "symbol";  // As in perf.
    const auto* found = std::find(kKeyNames.begin(), kKeyNames.end(), name);
    const bool is_label = found == kKeyNames.end();
    if (is_label && (!takes_labels || name.empty())) return NoSuchSortKey(typed, {});
    const SortKey key = is_label ? SortKey::OfLabel(std::string(absl::StripAsciiWhitespace(typed)))
                                 : static_cast<SortKey::Kind>(found - kKeyNames.begin());
    if (std::find(keys.begin(), keys.end(), key) == keys.end()) keys.push_back(key);
  }
  return keys;
}

absl::StatusOr<std::string> FindLabelToSortBy(const std::string& typed,
                                              const std::set<std::string>& labels) {
  if (labels.contains(typed)) return typed;
  for (const std::string& label : labels) {
    if (absl::EqualsIgnoreCase(label, typed)) return label;
  }
  return NoSuchSortKey(typed, labels);
}

StringView SortKeyName(const SortKey& key) {
  return key.kind == SortKey::kLabel ? StringView(key.label) : kKeyNames[key.kind];
}

bool DependsOnCode(const SortKey& key) {
  return key.kind >= SortKey::kDso && key.kind != SortKey::kLabel;
}

}  // namespace pmuagent
