#include "agent/collect/recorder/memory_limit.h"

#include <sys/resource.h>

#include <algorithm>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "agent/base/files.h"

namespace pmuagent {

uint64_t MemoryLimit() {
  uint64_t least = UINT64_MAX;
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0)
      least = std::min<uint64_t>(least, limit.rlim_cur);
  }
  const std::string cgroups = ReadFile("/proc/self/cgroup").value_or("");
  for (const StringView line : absl::StrSplit(cgroups, '\n')) {
    const std::vector<StringView> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
    for (StringView path = fields[2];; path = path.substr(0, path.rfind('/'))) {
      const std::string file =
          fields[1].empty() ? absl::StrCat("/sys/fs/cgroup", path, "/memory.max")
                            : absl::StrCat("/sys/fs/cgroup/memory", path, "/memory.limit_in_bytes");
      if (uint64_t bytes = 0; absl::SimpleAtoi(ReadValue(file).value_or(""), &bytes))
        least = std::min(least, bytes);
      if (path.find('/') == StringView::npos) break;
    }
  }
  return least;
}

}  // namespace pmuagent
