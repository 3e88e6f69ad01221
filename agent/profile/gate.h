// Decides whether a profile is worse than its base, for `report --fail-above`.
#pragma once

#include <string>
#include <vector>

#include "agent/profile/comparison.h"

namespace pmuagent {

// What one of a side's merged profiles counted.
struct PartTotals {
  std::map<std::string, uint64_t> values;  // By the event's name.
  uint64_t duration_ns = 0;
};

PartTotals TotalsOfPart(const Profile& part);

struct GateVerdict {
  struct Culprit {
    std::vector<std::string> labels;
    Change change;
  };

  // These are shares of the base. The value may be a metric, for which less may be worse.
  double worsening = 0;
  double noise = 0;  // By chance, it worsens by more than this in one comparison of forty.
  bool knows_noise = false;
  bool fails = false;
  Change total;
  std::vector<Culprit> culprits;  // The rows that worsened most.
};

// `limit` is a share of the base. Fails if a side has no value.
absl::StatusOr<GateVerdict> JudgeAgainstBase(const Profile& now, const View& view, double limit,
                                             const std::vector<PartTotals>& base_parts,
                                             const std::vector<PartTotals>& parts);

}  // namespace pmuagent
