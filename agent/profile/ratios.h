#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/profile/histogram.h"
#include "agent/profile/profile.h"

namespace pmuagent {

// With 30 samples a count's standard error is still 18%.
inline constexpr uint64_t kSamplesForCertainty = 30;

struct Ratio {
  std::string name;  // `IPC`, `per 1k insn`, `per ms`
  EvselId numerator = 0;
  EvselId denominator = 0;
  double factor = 1;

  // Nothing where the denominator has no count.
  std::optional<double> In(const Columns& columns) const;
  bool IsUncertainIn(const Columns& columns) const;
};

// The ratio that matters for a member, within its group; none for the leader.
std::optional<Ratio> RatioFor(const Event& member, const std::vector<Event>& events);

}  // namespace pmuagent
