#include "agent/base/packed_list.h"

#include <algorithm>
#include <bit>

namespace pmuagent {

void PackedList::Pack(std::span<const uint32_t> indexes) {
  if (indexes.empty()) return;
  const size_t width = (std::bit_width(std::ranges::max(indexes) | 1) + 7) / 8;
  bytes_ = std::string(indexes.size() * width + 1, static_cast<char>(width));
  char* place = bytes_.data();
  for (uint32_t index : indexes) {
    for (size_t byte = width; byte-- > 0; index >>= 8) place[byte] = static_cast<char>(index);
    place += width;
  }
}

}  // namespace pmuagent
