// Writes the result of `pmuagent stat` as JSON: a profile's, with no stacks or rows.
#pragma once

#include "agent/profile/analysis/counted_runs.h"

namespace pmuagent {

std::string FormatStatJson(const CountedRuns& counted);

}  // namespace pmuagent
