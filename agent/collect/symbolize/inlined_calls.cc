#include "agent/collect/symbolize/inlined_calls.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>

namespace pmuagent {

void DropCallsInlinedIntoLoops(Profile& profile) {
  if (std::ranges::none_of(profile.modules, &Module::is_interpreted)) return;
  const auto is_interpreted = [&](uint32_t location) {
    return profile.modules[profile.locations[location].module].is_interpreted;
  };
  absl::flat_hash_map<uint32_t, uint32_t> shortened;
  for (Stack& stack : profile.stacks) {
    std::vector<uint32_t> locations = stack.locations.Unpack();
    for (size_t depth = 1; depth < locations.size(); ++depth) {
      uint32_t& loop = locations[depth - 1];
      if (!is_interpreted(locations[depth]) || profile.locations[loop].calls.size() == 1) continue;
      const auto [known, is_new] = shortened.try_emplace(loop, profile.locations.size());
      if (is_new) {
        profile.locations.push_back(profile.locations[loop]);
        profile.locations.back().calls.resize(1);
      }
      loop = known->second;
    }
    stack.locations = locations;
  }
}

void MakeFramesOfInlinedCalls(const std::function<bool(uint32_t location)>& is_generated,
                              Profile& profile) {
  // A location keeps its own function, and those of its inlined calls are added in a row.
  absl::flat_hash_map<uint32_t, std::pair<uint32_t, uint32_t>> added;
  for (uint32_t index = 0, count = profile.locations.size(); index < count; ++index) {
    if (profile.locations[index].calls.size() == 1 || !is_generated(index)) continue;
    const Location whole = profile.locations[index];
    profile.locations[index].calls.resize(1);
    const uint32_t first = profile.locations.size();
    for (size_t call = 1; call < whole.calls.size(); ++call) {
      profile.locations.push_back(
          {.module = whole.module, .address = whole.address, .calls = {whole.calls[call]}});
    }
    added[index] = {first, profile.locations.size()};
  }
  if (added.empty()) return;
  for (Stack& stack : profile.stacks) {
    std::vector<uint32_t> locations;
    for (const uint32_t location : stack.locations) {
      locations.push_back(location);
      const auto calls = added.find(location);
      if (calls == added.end()) continue;
      for (uint32_t index = calls->second.first; index < calls->second.second; ++index)
        locations.push_back(index);
    }
    stack.locations = locations;
  }
}

}  // namespace pmuagent
