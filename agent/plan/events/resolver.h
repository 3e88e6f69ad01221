// Looks up the name of one event.
#pragma once

#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/plan/events/evsel.h"
#include "agent/plan/events/machine.h"
#include "agent/plan/events/syntax.h"

namespace pmuagent {

// What a written event means on a machine: an evsel for each PMU or tracepoint that it matches,
// before modifiers.
absl::StatusOr<std::vector<Evsel>> ResolveEvent(const Machine& machine, const EventSyntax& event,
                                                std::vector<std::string>& warnings);

}  // namespace pmuagent
