// Adds up a profile into rows by the keys of --sort, with a column for each event. The text report
// and the comparison call it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/profile/profile.h"

namespace pmuagent {

enum class SortKey {
  kComm,
  kPid,
  kTid,
  kCgroup,
  kCpu,
  kData,
  kCacheline,
  kWaker,
  kDso,
  kSymbol,
  kSrcline
};

absl::StatusOr<std::vector<SortKey>> ParseSortKeys(StringView list);
StringView SortKeyName(SortKey key);
bool DependsOnCode(SortKey key);

// Empty for a key that depends on code.
std::string SampleLabel(SortKey key, const Profile& profile, const Sample& sample);

// The events that have stacks, group by group.
std::vector<const Event*> ColumnsOf(const Profile& profile);

// A weight for each evsel id. An event that is absent has none.
class Columns {
 public:
  void Add(EvselId id, const Weight& weight);
  void Add(const Columns& other) {
    for (const auto& [id, weight] : other.weights_) Add(id, weight);
  }
  Weight operator[](EvselId id) const;
  uint64_t ValueOf(const std::vector<EvselId>& ids) const;
  bool empty() const { return weights_.empty(); }

 private:
  size_t PlaceOf(EvselId id) const;

  absl::InlinedVector<std::pair<EvselId, Weight>, 2> weights_;  // By id.
};

struct HistogramRow {
  std::vector<std::string> labels;  // One for each sort key.
  Columns self;
  Columns with_callees;  // A stack counts once, however often the row appears in it.
};

struct Histogram {
  std::vector<HistogramRow> rows;  // Heaviest first.
  Columns total;
};

Histogram BuildHistogram(const Profile& profile, const std::vector<SortKey>& keys,
                         const std::vector<EvselId>& order_by);

}  // namespace pmuagent
