// The result of `pmuagent stat`: the totals of one run or of several, and of each interval. That
// command fills it in, and a codec or a renderer writes it.
#pragma once

#include "agent/profile/model/profile.h"

namespace pmuagent {

// How a figure varies from run to run.
struct Spread {
  double mean = 0;
  double deviation = 0;  // The sample's standard deviation.
  std::vector<double> values;

  static Spread Of(std::vector<double> values);
};

// Profiles without samples, whose events have the same ids.
struct CountedRuns {
  std::vector<Profile> runs;
  std::vector<Profile> intervals;

  // Its counts and its duration are the runs' means, so its metrics are those of the summed counts.
  Profile Mean() const;
  Spread SpreadOf(const std::function<std::optional<double>(const Profile&)>& figure) const;
  Spread SpreadOfEvent(EvselId id) const;
  Spread SpreadOfMetric(size_t index) const;
  Spread SpreadOfSeconds() const;
};

// Adds the counts and the duration of `part`, which has the same events.
void AddCountedPart(const Profile& part, Profile& sum);

}  // namespace pmuagent
