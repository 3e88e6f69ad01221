// Knows which events the kernel lets share a group.
#pragma once

#include <vector>

#include "agent/plan/events/evsel.h"

namespace pmuagent {

// Intel's top-down metrics, which only count, and only under `slots` as their leader.
bool IsTopdownMetric(const Evsel& evsel);
bool IsTopdownSlots(const Evsel& evsel);

// On Sapphire Rapids and Alder Lake's large cores, the driver gives the data source of a load only
// if this event comes before it in its group.
inline constexpr char kAuxiliaryEvent[] = "mem-loads-aux";
bool NeedsAuxiliaryEvent(const Evsel& evsel);
bool IsAuxiliaryEvent(const Evsel& evsel);

// Splits the evsels of one written group into the fewest groups that the kernel accepts, in one
// step. Members keep their order, and each result has one cpu map and at most one hardware PMU.
std::vector<std::vector<Evsel>> SplitByPmuAndCpus(const std::vector<Evsel>& members);

}  // namespace pmuagent
