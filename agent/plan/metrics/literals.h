// Gives the values of what a formula may ask about the machine, such as `#smt_on` or
// `has_event(NAME)`. It runs on the main thread.
#pragma once

#include "agent/plan/events/machine.h"

namespace pmuagent {

// `name` begins with `#`, as ParseFormula gives it. `core` is the PMU that the formula is for.
absl::StatusOr<double> ValueOfLiteral(const Machine& machine, const Pmu& core,
                                      const std::string& name);

}  // namespace pmuagent
