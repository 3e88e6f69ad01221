#pragma once

#include <string>

#include "agent/events/evsel.h"

namespace pmuagent {

std::string FormatPlanJson(const Plan& plan);
std::string FormatPlanText(const Plan& plan);

}  // namespace pmuagent
