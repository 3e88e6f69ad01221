#include "agent/collect/tracing/copied_breakpoints.h"

#include <algorithm>
#include <set>

#include "agent/base/byte_reader.h"

namespace pmuagent {
namespace {

constexpr size_t kMiddle = kSideBytes;
constexpr size_t kMarkBytes = 8;

// The `count` bytes that begin with the breakpoint, and those that end with it.
std::array<StringView, 2> SidesOf(StringView around, size_t count) {
  return {around.substr(kMiddle, count),
          around.substr(kMiddle + kBreakpoint.size() - count, count)};
}

// Padding is the same everywhere, so it tells nothing.
bool IsTelling(StringView bytes) {
  return std::set(bytes.begin(), bytes.end()).size() > bytes.size() / 3;
}

}  // namespace

// A hook overwrites no more than half of what is compared, and leaves one side or the other alone.
bool CopiedBreakpoints::Probe::IsRewrittenIn(StringView around) const {
  const auto agrees = [&](size_t from, size_t count) {
    for (size_t at = from; at < from + count; ++at) {
      if (around[at] != original[at] && around[at] != probed[at]) return false;
    }
    return true;
  };
  constexpr size_t kFarBytes = kSideBytes / 2;
  return around.substr(kMiddle, kBreakpoint.size()) != kBreakpoint && !agrees(kMiddle, 4) &&
         (agrees(0, kFarBytes) || agrees(kAroundBytes - kFarBytes, kFarBytes));
}

CopiedBreakpoints::Extent CopiedBreakpoints::Probe::CopyIn(StringView around) const {
  constexpr size_t kLongestPrologue = 16;
  size_t start = kMiddle;
  size_t end = kMiddle;
  while (start > kMiddle - kLongestPrologue && around[start - 1] == probed[start - 1]) --start;
  while (end < kAroundBytes && around[end] == probed[end]) ++end;
  // The padding before a function often ends in zeroes. They are no part of a copy, and many a
  // pointer or number has them before a byte that equals the breakpoint.
  if (around.find_first_not_of('\0', start) >= kMiddle) start = kMiddle;
  return {kMiddle - start, end - kMiddle};
}

void CopiedBreakpoints::Add(uint64_t file, Probe new_probe) {
  const uint64_t offset = new_probe.offset;
  new_probe.probed = new_probe.original;
  Probe& added = probes_.insert_or_assign({file, offset}, std::move(new_probe)).first->second;
  const auto mark = [](Probe& probe, uint64_t distance) {
    probe.probed.replace(kMiddle + distance, kBreakpoint.size(), kBreakpoint.data(),
                         kBreakpoint.size());
  };
  const auto end = probes_.upper_bound({file, offset + kSideBytes});
  for (auto near = probes_.lower_bound({file, offset - std::min(offset, kSideBytes)}); near != end;
       ++near) {
    mark(added, near->first.second - offset);
    mark(near->second, offset - near->first.second);
  }
}

std::vector<uint64_t> CopiedBreakpoints::Marks() const {
  std::vector<uint64_t> marks;
  for (const auto& [place, probe] : probes_) {
    for (const StringView side : SidesOf(probe.probed, kMarkBytes)) {
      if (IsTelling(side)) marks.push_back(ByteReader(side).Read<uint64_t>());
    }
  }
  return marks;
}

// A copy may begin or end at the probe, so one side is enough. The longest match wins.
std::optional<std::string> CopiedBreakpoints::OriginalOf(StringView around, bool was_hit) const {
  for (size_t count = kSideBytes; count >= (was_hit ? kMarkBytes : kSideBytes); count /= 2) {
    const std::array<StringView, 2> copied = SidesOf(around, count);
    for (const auto& [place, probe] : probes_) {
      const std::array<StringView, 2> own = SidesOf(probe.probed, count);
      if ((own[0] == copied[0] && IsTelling(own[0])) || (own[1] == copied[1] && IsTelling(own[1])))
        return probe.Instruction();
    }
  }
  return std::nullopt;
}

}  // namespace pmuagent
