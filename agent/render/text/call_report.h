// Shows the histograms of `pmuagent trace`, which calls it. The profile describes the run and its
// events.
#pragma once

#include <string>
#include <vector>

#include "agent/profile/model/calls.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

std::string FormatCallsText(const std::vector<TracedFunction>& functions, const Profile& profile);

}  // namespace pmuagent
