// Reads the histograms of `pmuagent trace` out of BPF. The main thread calls it once the run has
// stopped.
#pragma once

#include <vector>

#include "agent/collect/kernel/bpf_object.h"
#include "agent/profile/model/calls.h"

namespace pmuagent {

// Takes the histograms of a finished run. An event that was not always counting is left out, and
// the profile gets a warning for it.
std::vector<TracedFunction> ReadCallHistograms(const BpfObject& bpf,
                                               const std::vector<ProbedFunction>& names,
                                               Profile& profile);

}  // namespace pmuagent
