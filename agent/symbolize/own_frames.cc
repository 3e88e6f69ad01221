#include "agent/symbolize/own_frames.h"

#include <algorithm>

#include "agent/profile/names.h"

namespace pmuagent {
namespace {

// Takes the frames of the tracing machinery off the leaves of these events' stacks.
void TrimHookFrames(const std::set<EvselId>& events, Profile& profile) {
  constexpr size_t kMostFrames = 8;
  const auto is_machinery = [&](uint32_t index) {
    const Location& location = profile.locations[index];
    const std::string& name = location.calls.front().function;
    return location.in_kernel &&
           (name.starts_with("bpf_trace_run") || name.starts_with("__bpf_trace_") ||
            name.starts_with("__traceiter_") || name.starts_with("perf_trace_"));
  };
  absl::flat_hash_map<uint32_t, uint32_t> trimmed;
  for (Sample& sample : profile.samples) {
    if (!events.contains(sample.evsel)) continue;
    const auto [entry, added] = trimmed.try_emplace(sample.stack, profile.stacks.size());
    if (added) {
      Stack stack = profile.stacks[sample.stack];
      std::vector<uint32_t>& locations = stack.locations;
      const auto leaves =
          locations.end() - static_cast<ptrdiff_t>(std::min(locations.size(), kMostFrames));
      locations.erase(std::find_if(leaves, locations.end(), is_machinery), locations.end());
      profile.stacks.push_back(std::move(stack));
    }
    sample.stack = entry->second;
  }
}

void ChargeProfiler(const RawWindow& window, Profile& profile) {
  const auto is_ours = [&](uint32_t index) {
    const Location& location = profile.locations[index];
    if (!location.in_kernel) return false;
    const auto next = window.own_kernel_code.upper_bound(location.address);
    return next != window.own_kernel_code.begin() && location.address < std::prev(next)->second;
  };
  absl::flat_hash_map<uint32_t, uint32_t> own_parts;  // From a stack to its part that is ours.
  for (size_t index = 0, count = profile.stacks.size(); index < count; ++index) {
    const std::vector<uint32_t>& locations = profile.stacks[index].locations;
    const auto first = std::ranges::find_if(locations, is_ours);
    if (first == locations.end()) continue;
    own_parts[index] = profile.stacks.size();
    profile.stacks.push_back(Stack{{first, locations.end()}, PA_WHOLE});
  }
  const size_t profiler = profile.tasks.size();
  for (Sample& sample : profile.samples) {
    const auto part = own_parts.find(sample.stack);
    if (part == own_parts.end() || window.events_with_hooks.contains(sample.evsel)) continue;
    profile.tasks.resize(profiler + 1, {.comm = kProfiler});
    sample.task = profiler;
    sample.stack = part->second;
  }
}

}  // namespace

void SeparateProfiler(const RawWindow& window, Profile& profile) {
  TrimHookFrames(window.events_with_hooks, profile);
  ChargeProfiler(window, profile);
}

}  // namespace pmuagent
