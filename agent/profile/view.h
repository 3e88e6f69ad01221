// The choices that shape an output. The commands make a View, and pass it to each writer with the
// profile.
#pragma once

#include <algorithm>
#include <vector>

#include "agent/profile/histogram.h"
#include "agent/profile/value_choice.h"

namespace pmuagent {

struct View {
  std::vector<SortKey> sort = {SortKey::kComm, SortKey::kDso, SortKey::kSymbol};
  ValueChoice value;
  size_t rows = 30;  // 0 for all.
  bool inlined_calls = true;
  const Profile* base = nullptr;  // To compare with. It has been through AlignForComparison.

  bool SortsBy(SortKey key) const { return std::find(sort.begin(), sort.end(), key) != sort.end(); }
};

}  // namespace pmuagent
