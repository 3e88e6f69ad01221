#include "agent/collect/stacks/idle_files.h"

#include <algorithm>

#include "agent/base/clock.h"

namespace pmuagent {

IdleFiles::Verdict IdleFiles::Judge(const std::vector<uint32_t>& held,
                                    const std::set<uint32_t>& used, uint64_t now_ns) {
  constexpr uint64_t kIdleNs = 300 * kNsPerSecond;
  constexpr size_t kMostIdle = 96;
  Verdict verdict;
  std::vector<std::pair<uint64_t, uint32_t>> idle;
  for (const uint32_t id : held) {
    uint64_t& last_used_ns = last_used_ns_.try_emplace(id, now_ns).first->second;
    if (used.contains(id)) {
      last_used_ns = now_ns;
    } else if (withdrawn_.erase(id) != 0) {
      verdict.dropped.push_back(id);
      last_used_ns_.erase(id);
    } else {
      idle.emplace_back(last_used_ns, id);
    }
  }
  std::sort(idle.rbegin(), idle.rend());
  for (size_t rank = 0; rank < idle.size(); ++rank) {
    if (rank < kMostIdle && idle[rank].first + kIdleNs > now_ns) continue;
    verdict.withdrawn.push_back(idle[rank].second);
    withdrawn_.insert(idle[rank].second);
  }
  return verdict;
}

}  // namespace pmuagent
