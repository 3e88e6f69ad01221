// Draws the tables of `pmuagent stat`, which calls it on the main thread.
#pragma once

#include "agent/profile/analysis/counted_runs.h"

namespace pmuagent {

std::string FormatStatText(const CountedRuns& counted);

// For -I. These are printed as the run goes on, so their columns have fixed widths.
std::string FormatIntervalHeadings(const Profile& interval);
std::string FormatInterval(const Profile& interval, uint64_t start_ns);

}  // namespace pmuagent
