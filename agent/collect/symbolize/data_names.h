// Gives the data that samples have touched the names of variables. The symbolizer and the reader of
// perf.data call it.
#pragma once

#include <functional>

#include "agent/collect/window/raw_data.h"

namespace pmuagent {

// Gives a name for each address of one file, which is empty where there is no variable.
using VariableNamer =
    std::function<std::vector<std::string>(uint32_t file, const std::vector<uint64_t>& addresses)>;

// Makes the profile's contexts, each at the index of its access. It also warns of the bound.
void AddDataContexts(const RawAccesses& accesses, const VariableNamer& name_variables,
                     Profile& profile);

}  // namespace pmuagent
