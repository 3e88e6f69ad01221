#include "agent/profile/histogram.h"

#include <algorithm>
#include <array>
#include <set>
#include <tuple>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "agent/base/interner.h"
#include "agent/profile/data_access.h"
#include "agent/profile/names.h"
#include "agent/profile/wakers.h"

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
      const std::optional<DataAccess> access = DataAccess::Of(profile, sample);
      if (!access) return kNoAddress;
      return key == SortKey::kData ? access->name : CacheLineName(access->line);
    }
    case SortKey::kWaker: {
      const std::optional<Waker> waker = Waker::Of(profile, sample);
      return waker ? waker->Summary() : "-";
    }
    case SortKey::kLabel:
      return task.labels.contains(key.label) ? task.labels.at(key.label) : "-";
    default:
      return "";
  }
}

namespace {

using Labels = std::vector<std::string>;

// A row is a pair: the labels that come from a sample's task, and those that come from a frame.
class Builder {
 public:
  Builder(const Profile& profile, const std::vector<SortKey>& keys)
      : profile_(profile), keys_(keys) {
    for (const Location& location : profile.locations) code_of_location_.push_back(Code(location));
    for (const Event& event : profile.events) {
      if (event.meaning == Meaning::kWait) waits_.insert(event.id);
    }
  }

  void Add(const Sample& sample) {
    const uint32_t context = Context(sample);
    const Stack& stack = profile_.stacks[sample.stack];
    std::vector<uint32_t> codes;
    for (const uint32_t location : stack.locations) {
      // Every wait ends in the scheduler, so its row is the code that entered the kernel.
      if (waits_.contains(sample.evsel) && profile_.locations[location].in_kernel &&
          !profile_.locations[stack.locations.front()].in_kernel)
        break;
      codes.push_back(code_of_location_[location]);
    }
    if (codes.empty()) codes.push_back(NoCode(stack.complete() ? kNoFrames : kTruncated));
    HistogramRow& row = rows_[{context, codes.back()}];
    row.self.Add(sample.evsel, sample.weight);
    if (const Task& task = profile_.tasks[sample.task];
        task.tid != 0 && threads_.emplace(context, codes.back(), task.tid).second)
      ++row.threads;
    std::sort(codes.begin(), codes.end());
    codes.erase(std::unique(codes.begin(), codes.end()), codes.end());
    for (const uint32_t code : codes)
      rows_[{context, code}].with_callees.Add(sample.evsel, sample.weight);
  }

  std::vector<HistogramRow> TakeRows() && {
    std::vector<HistogramRow> rows;
    rows.reserve(rows_.size());
    for (auto& [key, row] : rows_) {
      for (size_t index = 0; index < keys_.size(); ++index) {
        row.labels.push_back(labels_[key.first][index] + labels_[key.second][index]);
      }
      rows.push_back(std::move(row));
    }
    return rows;
  }

 private:
  uint32_t NoCode(const char* label) {
    Labels labels;
    for (const SortKey& key : keys_) labels.emplace_back(DependsOnCode(key) ? label : "");
    return labels_.Intern(std::move(labels));
  }

  uint32_t Code(const Location& location) {
    Labels labels;
    for (const SortKey& key : keys_) labels.push_back(CodeLabel(key, location));
    return labels_.Intern(std::move(labels));
  }

  std::string CodeLabel(const SortKey& key, const Location& location) {
    if (!DependsOnCode(key)) return "";
    if (key == SortKey::kDso) return ModuleName(profile_, location);
    if (key == SortKey::kSymbol) return FunctionName(profile_, location);
    const Call& innermost = location.calls.back();
    if (innermost.line == 0) return SymbolName(profile_, location);
    if (!files_) files_.emplace(profile_);
    return absl::StrCat(files_->Of(innermost.file), ":", innermost.line);
  }

  uint32_t Context(const Sample& sample) {
    const auto [entry, added] = contexts_.try_emplace({sample.task, sample.cpu, sample.context});
    if (added) {
      Labels labels;
      for (const SortKey& key : keys_) labels.push_back(SampleLabel(key, profile_, sample));
      entry->second = labels_.Intern(std::move(labels));
    }
    return entry->second;
  }

  const Profile& profile_;
  const std::vector<SortKey>& keys_;
  std::set<EvselId> waits_;
  std::optional<SourceFileNames> files_;
  absl::flat_hash_set<std::tuple<uint32_t, uint32_t, uint32_t>> threads_;  // A row and a tid.
  Interner<Labels> labels_;
  std::vector<uint32_t> code_of_location_;
  absl::flat_hash_map<std::tuple<uint32_t, uint32_t, uint32_t>, uint32_t> contexts_;
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, HistogramRow> rows_;
};

}  // namespace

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

std::vector<const Event*> ColumnsOf(const Profile& profile) {
  std::vector<const Event*> columns;
  for (const Event& event : profile.events) {
    if (event.IsColumn()) columns.push_back(&event);
  }
  std::stable_sort(columns.begin(), columns.end(),
                   [](const Event* a, const Event* b) { return a->group < b->group; });
  return columns;
}

size_t Columns::PlaceOf(EvselId id) const {
  return std::partition_point(weights_.begin(), weights_.end(),
                              [&](const auto& entry) { return entry.first < id; }) -
         weights_.begin();
}

void Columns::Add(EvselId id, const Weight& weight) {
  const size_t place = PlaceOf(id);
  if (place == weights_.size() || weights_[place].first != id)
    weights_.insert(weights_.begin() + place, {id, {}});
  weights_[place].second += weight;
}

Weight Columns::operator[](EvselId id) const {
  const size_t place = PlaceOf(id);
  return place < weights_.size() && weights_[place].first == id ? weights_[place].second : Weight{};
}

uint64_t Columns::ValueOf(const std::vector<EvselId>& ids) const {
  uint64_t sum = 0;
  for (const EvselId id : ids) sum += (*this)[id].value;
  return sum;
}

Histogram BuildHistogram(const Profile& profile, const std::vector<SortKey>& keys,
                         const std::vector<EvselId>& order_by) {
  Histogram histogram;
  Builder builder(profile, keys);
  for (const Sample& sample : profile.samples) {
    builder.Add(sample);
    histogram.total.Add(sample.evsel, sample.weight);
  }
  histogram.rows = std::move(builder).TakeRows();

  HistogramRow lost{.labels = Labels(keys.size(), kLost)};
  bool any_lost = false;
  for (const Event& event : profile.events) {
    any_lost |= event.scaled_lost != 0;
    for (Columns* columns : {&lost.self, &lost.with_callees, &histogram.total}) {
      columns->Add(event.id, {event.scaled_lost, 0});
    }
  }
  if (any_lost) histogram.rows.push_back(std::move(lost));

  const auto rank = [&](const HistogramRow& row) {
    return std::pair(row.self.ValueOf(order_by), row.with_callees.ValueOf(order_by));
  };
  std::sort(histogram.rows.begin(), histogram.rows.end(), [&](const auto& a, const auto& b) {
    return rank(a) != rank(b) ? rank(a) > rank(b) : a.labels < b.labels;
  });
  return histogram;
}

}  // namespace pmuagent
