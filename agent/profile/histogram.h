// Adds up a profile into rows by the keys of --sort, with a column for each event. The text report
// and the comparison call it.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/profile/profile.h"

namespace pmuagent {

struct SortKey {
  enum Kind {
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
    kSrcline,
    kLabel
  };

  SortKey(Kind built_in) : kind(built_in) {}  // NOLINT(google-explicit-constructor)
  static SortKey OfLabel(std::string name) {
    SortKey key(kLabel);
    key.label = std::move(name);
    return key;
  }
  bool operator==(const SortKey&) const = default;

  Kind kind;
  std::string label;  // The name of one of the daemon's labels.
};

// With `takes_labels`, a name that is no other key's is taken for a label's.
absl::StatusOr<std::vector<SortKey>> ParseSortKeys(StringView list, bool takes_labels = false);
// The one of `labels` that was typed, in any letter case.
absl::StatusOr<std::string> FindLabelToSortBy(const std::string& typed,
                                              const std::set<std::string>& labels);
StringView SortKeyName(const SortKey& key);
bool DependsOnCode(const SortKey& key);

// Empty for a key that depends on code.
std::string SampleLabel(const SortKey& key, const Profile& profile, const Sample& sample);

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
  uint32_t threads = 0;  // Whose counts are in `self`; 0 if the profile has no thread ids.
};

struct Histogram {
  std::vector<HistogramRow> rows;  // Heaviest first.
  Columns total;
};

Histogram BuildHistogram(const Profile& profile, const std::vector<SortKey>& keys,
                         const std::vector<EvselId>& order_by);

}  // namespace pmuagent
