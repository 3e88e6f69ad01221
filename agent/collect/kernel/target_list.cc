#include "agent/collect/kernel/target_list.h"

#include <bit>

namespace pmuagent {

void TargetList::SetBit(const char* array, uint32_t index) const {
  __atomic_fetch_or(&bpf_.Array<uint64_t>(array)[index / 64], uint64_t{1} << index % 64,
                    __ATOMIC_SEQ_CST);
}

std::vector<uint32_t> TargetList::Processes() const {
  std::vector<uint32_t> pids;
  const std::span<uint64_t> words = bpf_.Array<uint64_t>("listed_processes");
  for (uint32_t word = 0; word < words.size(); ++word) {
    for (uint64_t bits = words[word]; bits != 0; bits &= bits - 1)
      pids.push_back(word * 64 + std::countr_zero(bits));
  }
  return pids;
}

}  // namespace pmuagent
