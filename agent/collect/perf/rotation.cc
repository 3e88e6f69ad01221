#include "agent/collect/perf/rotation.h"

namespace pmuagent {

void RotationQueue::Remove(int cpu, uint32_t group) {
  for (auto entry = waiting_.lower_bound({cpu, 0, 0});
       entry != waiting_.end() && std::get<0>(*entry) == cpu; ++entry) {
    if (std::get<2>(*entry) == group) {
      waiting_.erase(entry);
      return;
    }
  }
}

std::set<uint32_t> RotationQueue::TakeTurn(int cpu, size_t count) {
  std::vector<uint32_t> chosen;
  auto entry = waiting_.lower_bound({cpu, 0, 0});
  while (chosen.size() < count && entry != waiting_.end() && std::get<0>(*entry) == cpu) {
    chosen.push_back(std::get<2>(*entry));
    entry = waiting_.erase(entry);
  }
  for (const uint32_t group : chosen) Add(cpu, group);
  return {chosen.begin(), chosen.end()};
}

}  // namespace pmuagent
