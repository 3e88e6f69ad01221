// A profile's counts over time: which step a sample is in, and cutting out a range.
#pragma once

#include "agent/profile/model/columns.h"

namespace pmuagent {

inline constexpr uint64_t kDefaultStepNs = 100'000'000;

// Measured from a profile's start.
struct Stretch {
  uint64_t from_ns = 0;
  uint64_t to_ns = UINT64_MAX;

  bool is_everything() const { return from_ns == 0 && to_ns == UINT64_MAX; }
};

// Merged profiles may have gaps between them, so this is not always the duration.
uint64_t LengthOf(const Profile& profile);

// The start of the sample's step, from that of the profile.
uint64_t OffsetOf(const Profile& profile, const Sample& sample);

// Divides a profile's time into at most `most_steps`, each a whole number of its own steps. The
// profile must have a timeline, and must outlive this.
class Steps {
 public:
  Steps(const Profile& profile, size_t most_steps);

  uint64_t step_ns() const { return step_ns_; }
  size_t count() const { return count_; }
  size_t Of(const Sample& sample) const;

 private:
  const Profile& profile_;
  uint64_t step_ns_ = 0;
  size_t count_ = 0;
};

// Keeps the steps that overlap the stretch. The profile's times become those of these steps, and in
// the books the rest moves from `attributed` to `filtered`.
absl::Status CutTo(const Stretch& stretch, Profile& profile);

}  // namespace pmuagent
