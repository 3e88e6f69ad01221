// Finds, reads, filters and merges stored profiles. It runs on the main thread.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "agent/profile/analysis/run_totals.h"
#include "agent/profile/model/reading.h"
#include "agent/profile/view/filter.h"
#include "agent/profile/view/label_selector.h"
#include "agent/profile/view/timeline.h"
#include "agent/target/symbols/binary_names.h"

namespace pmuagent {

struct LoadOptions {
  TimeRange times;
  Stretch stretch;
  uint64_t step_ns = 0;  // For the timeline of perf.data, whose samples have times of their own.
  SampleFilter filter;
  LabelSelector selector;
  std::vector<std::string> sorted_labels;
  NamingOptions naming;
  bool merge_threads = false;
  bool strict = false;
  bool keeps_run_totals = false;
  bool keeps_arguments = false;
};

// Tells the format from the content, which may be gzipped.
absl::StatusOr<LoadedProfile> ReadProfile(StringView bytes, uint64_t step_ns = 0);

struct MergedFiles {
  Profile profile;
  std::set<std::tuple<dev_t, ino_t, uint64_t>> files;  // With the start of a window in a pack.
  std::vector<RunTotals> runs;
  std::set<std::pair<dev_t, ino_t>> inputs;  // Also those of which the filters have left nothing.
};

// Merges files, and the profiles in and below folders; `-` is stdin. One bad file fails it all,
// except that a spool's damaged window is left out unless `strict` is set.
absl::StatusOr<MergedFiles> LoadProfiles(const std::vector<std::string>& paths,
                                         const LoadOptions& options);

}  // namespace pmuagent
