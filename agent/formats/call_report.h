#pragma once

#include <string>
#include <vector>

#include "agent/profile/calls.h"
#include "agent/profile/profile.h"

// The histograms of `pmuagent trace`. The profile describes the run and its events.
namespace pmuagent {

std::string FormatCallsText(const std::vector<TracedFunction>& functions, const Profile& profile);
std::string FormatCallsJson(const std::vector<TracedFunction>& functions, const Profile& profile);

}  // namespace pmuagent
