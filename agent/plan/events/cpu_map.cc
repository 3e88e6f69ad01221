#include "agent/plan/events/cpu_map.h"

#include <algorithm>
#include <vector>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

namespace pmuagent {

absl::StatusOr<CpuMap> ParseCpuMap(StringView text) {
  constexpr int kMostCpus = 8192;  // The kernel's largest NR_CPUS.
  CpuMap cpus;
  for (const StringView range : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    const std::vector<StringView> ends = absl::StrSplit(range, '-');
    int first = 0;
    int last = 0;
    if (ends.size() > 2 || !absl::SimpleAtoi(ends.front(), &first) ||
        !absl::SimpleAtoi(ends.back(), &last) || first > last || last >= kMostCpus) {
      return UsageError("'", text, "' is not a list of CPUs below ", kMostCpus,
                        "; write it like 0-3,8");
    }
    for (int cpu = first; cpu <= last; ++cpu) cpus.insert(cpu);
  }
  return cpus;
}

std::string FormatCpuMap(const CpuMap& cpus) {
  std::string text;
  for (const int cpu : cpus) {
    if (!cpus.contains(cpu - 1)) {
      absl::StrAppend(&text, text.empty() ? "" : ",", cpu);
    } else if (!cpus.contains(cpu + 1)) {
      absl::StrAppend(&text, "-", cpu);
    }
  }
  return text;
}

CpuMap Intersect(const CpuMap& a, const CpuMap& b) {
  CpuMap both;
  std::set_intersection(a.begin(), a.end(), b.begin(), b.end(), std::inserter(both, both.end()));
  return both;
}

}  // namespace pmuagent
