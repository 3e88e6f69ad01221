// Shows what an event list would open. `pmuagent plan` calls it.
#pragma once

#include <string>

#include "agent/events/evsel.h"

namespace pmuagent {

std::string FormatPlanJson(const Plan& plan);
std::string FormatPlanText(const Plan& plan);

}  // namespace pmuagent
