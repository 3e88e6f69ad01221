// Decides whether a profile is worse than its base, for `report --fail-above`.
#pragma once

#include <string>
#include <vector>

#include "agent/profile/analysis/comparison.h"
#include "agent/profile/analysis/run_totals.h"

namespace pmuagent {

struct GateVerdict {
  struct Culprit {
    std::vector<std::string> labels;
    Change change;
  };

  // These are shares of the base. The value may be a metric, for which less may be worse.
  double worsening = 0;
  double noise = 0;  // By chance, it worsens by more than this in one comparison of forty.
  bool knows_noise = false;
  // There are too few runs to tell how far the machine's speed varies, and the value depends on it.
  bool lacks_runs = false;
  // Functions have grown by more than the limit, in a way that no slower machine explains.
  bool has_sure_growth = false;
  enum Outcome { kPasses, kFails, kCannotTell } outcome = kPasses;
  Change total;
  std::vector<Culprit> culprits;  // The rows that worsened most.
};

// `limit` is a share of the base. Fails if a side has no value.
absl::StatusOr<GateVerdict> JudgeAgainstBase(const Profile& now, const View& view, double limit,
                                             const std::vector<RunTotals>& base_runs,
                                             const std::vector<RunTotals>& runs);

}  // namespace pmuagent
