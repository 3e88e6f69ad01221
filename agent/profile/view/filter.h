// Applies the filters of `report` to a profile.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "agent/base/status.h"
#include "agent/profile/model/profile.h"

namespace re2 {
class RE2;
}

namespace pmuagent {

// On the wall clock.
struct TimeRange {
  uint64_t since_ns = 0;
  uint64_t until_ns = UINT64_MAX;

  bool by_middle = false;  // So that ranges which meet share no profile.

  bool is_everything() const { return since_ns == 0 && until_ns == UINT64_MAX; }
  bool Overlaps(uint64_t start_ns, uint64_t end_ns) const {
    return end_ns > since_ns && start_ns < until_ns;
  }
  // A profile that overlaps is taken whole.
  bool Takes(uint64_t start_ns, uint64_t end_ns) const {
    const uint64_t middle = start_ns / 2 + end_ns / 2;
    return by_middle ? middle >= since_ns && middle < until_ns : Overlaps(start_ns, end_ns);
  }
};

// Splits one set of files into the two sides of a comparison. If the base has no end or the other
// side no start, the two ranges are made to meet.
void PartAtOneTime(TimeRange& base, TimeRange& now);

// In the books, what it takes out moves from `attributed` to `filtered`.
void RemoveSamples(Profile& profile, const std::function<bool(const Sample&)>& is_unwanted);

// Keeps the samples that meet every condition that is not empty.
class SampleFilter {
 public:
  SampleFilter() = default;
  static absl::StatusOr<SampleFilter> Make(const std::string& comm_glob, StringView cgroup,
                                           const std::string& frame_pattern);

  bool keeps_all() const { return comm_.empty() && cgroup_.empty() && !focus_; }

  void Apply(Profile& profile) const;

 private:
  bool Keeps(const Task& task) const;
  std::vector<bool> StacksInFocus(const Profile& profile) const;

  std::string comm_;
  std::string cgroup_;  // Begins and ends with a slash.
  std::shared_ptr<const re2::RE2> focus_;
};

}  // namespace pmuagent
