// Adds up a profile into rows by the keys of --sort, with a column for each event.
#pragma once

#include <string>
#include <vector>

#include "agent/profile/model/columns.h"
#include "agent/profile/view/sort_key.h"

namespace pmuagent {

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
