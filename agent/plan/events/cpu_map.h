// A set of CPUs, which perf calls a cpu map. Planning gives one to each event.
#pragma once

#include <set>
#include <string>

#include "agent/base/status.h"

namespace pmuagent {

using CpuMap = std::set<int>;

// The kernel's list format: `0-7,16`.
absl::StatusOr<CpuMap> ParseCpuMap(StringView text);
std::string FormatCpuMap(const CpuMap& cpus);

CpuMap Intersect(const CpuMap& a, const CpuMap& b);

}  // namespace pmuagent
