// Knows how fast each kind of hardware event can count. The period of a counter follows from the
// result.
#pragma once

#include "agent/plan/events/evsel.h"
#include "agent/plan/events/machine.h"

namespace pmuagent {

EventRates RatesOf(const Machine& machine, const Evsel& evsel);

// How many operations a core can start in a cycle; 0 if it is not known.
int SlotsPerCycle(const Machine& machine, const Pmu& pmu);

}  // namespace pmuagent
