// Gives the data that samples have touched the names of variables.
#pragma once

#include "agent/collect/symbolize/namer.h"
#include "agent/collect/window/raw_window.h"

namespace pmuagent {

// Makes the profile's contexts, each at the index of its access. It also warns of the bound.
void AddDataContexts(const RawWindow& window, Namer& namer, Profile& profile);

}  // namespace pmuagent
