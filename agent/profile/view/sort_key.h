// The keys of --sort, and what each calls a sample.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "agent/profile/model/profile.h"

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

}  // namespace pmuagent
