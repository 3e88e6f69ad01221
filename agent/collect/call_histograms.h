#pragma once

#include <vector>

#include "agent/collect/sampler.h"
#include "agent/profile/calls.h"

namespace pmuagent {

// Takes the histograms of a finished run. An event that was not always counting is left out, and
// the profile gets a warning for it.
std::vector<TracedFunction> ReadCallHistograms(const Sampler& sampler,
                                               const std::vector<ProbedFunction>& names,
                                               Profile& profile);

}  // namespace pmuagent
