// Writes the histograms of `pmuagent trace` as JSON. It runs on the main thread.
#pragma once

#include "agent/profile/model/calls.h"

namespace pmuagent {

// The profile describes the run and its events.
std::string FormatCallsJson(const std::vector<TracedFunction>& functions, const Profile& profile);

}  // namespace pmuagent
