// Finds, reads, filters and merges stored profiles. `report` calls it on the main thread.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "agent/codecs/reading.h"
#include "agent/profile/filter.h"
#include "agent/symbols/binary_names.h"

namespace pmuagent {

struct LoadOptions {
  TimeRange times;
  SampleFilter filter;
  NamingOptions naming;
  bool merge_threads = false;
  bool strict = false;
};

// Tells the format from the content, which may be gzipped.
absl::StatusOr<LoadedProfile> ReadProfile(StringView bytes);

struct MergedFiles {
  Profile profile;
  std::set<std::tuple<dev_t, ino_t, uint64_t>> files;  // With the start of a window in a pack.
};

// Merges files, and the profiles in and below folders; `-` is stdin. One bad file fails it all,
// except that a spool's damaged window is left out unless `strict` is set.
absl::StatusOr<MergedFiles> LoadProfiles(const std::vector<std::string>& paths,
                                         const LoadOptions& options);

}  // namespace pmuagent
