// Knows how to make a JIT that pmuagent cannot read write a perf map.
#pragma once

#include <vector>

#include "agent/target/process/proc_fs.h"

namespace pmuagent {

struct PerfMapSwitch {
  StringView file_name;  // The start of that of the runtime's binary.
  StringView runtime;
  StringView remedy;
};

// Null unless one of the mappings is the binary of such a runtime.
const PerfMapSwitch* FindPerfMapSwitch(const std::vector<MappedRange>& mappings);

}  // namespace pmuagent
