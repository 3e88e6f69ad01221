#include "agent/profile/analysis/histogram.h"

#include <algorithm>
#include <set>
#include <tuple>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "agent/base/interner.h"
#include "agent/profile/model/names.h"

namespace pmuagent {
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
