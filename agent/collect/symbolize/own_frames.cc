#include "agent/collect/symbolize/own_frames.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>

#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

// The probe is in the allocator, so its frame is the leaf.
PackedList WithoutAllocator(const Profile& profile, const PackedList& stack) {
  std::vector<uint32_t> locations = stack.Unpack();
  const auto is_operator_new = [&](uint32_t index) {
    return profile.locations[index].calls.front().function.starts_with("operator new");
  };
  if (!locations.empty()) locations.pop_back();
  while (!locations.empty() && is_operator_new(locations.back())) locations.pop_back();
  return locations;
}

void TrimStacks(const std::set<EvselId>& events,
                PackedList (*trim)(const Profile&, const PackedList&), Profile& profile) {
  // A stack that another event has too is trimmed in a copy.
  std::vector<bool> is_shared(profile.stacks.size());
  for (const Sample& sample : profile.samples) {
    if (!events.contains(sample.evsel)) is_shared[sample.stack] = true;
  }
  std::vector<std::optional<uint32_t>> trimmed(profile.stacks.size());
  for (Sample& sample : profile.samples) {
    if (!events.contains(sample.evsel)) continue;
    std::optional<uint32_t>& index = trimmed[sample.stack];
    if (!index) {
      index = is_shared[sample.stack] ? profile.stacks.size() : sample.stack;
      if (is_shared[sample.stack]) profile.stacks.push_back(profile.stacks[sample.stack]);
      profile.stacks[*index].locations = trim(profile, profile.stacks[*index].locations);
    }
    sample.stack = *index;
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
    const PackedList& locations = profile.stacks[index].locations;
    const auto first = std::ranges::find_if(locations, is_ours);
    if (first == locations.end()) continue;
    own_parts[index] = profile.stacks.size();
    profile.stacks.push_back(Stack{std::vector<uint32_t>(first, locations.end()), PA_WHOLE});
  }
  const size_t profiler = profile.tasks.size();
  for (Sample& sample : profile.samples) {
    const auto part = own_parts.find(sample.stack);
    if (part == own_parts.end() || window.events_with_hooks.contains(sample.evsel)) continue;
    profile.tasks.resize(profiler + 1, {.comm = kProfiler, .is_profiler = true});
    sample.task = profiler;
    sample.stack = part->second;
  }
}

}  // namespace

PackedList WithoutHookFrames(const Profile& profile, const PackedList& stack) {
  constexpr size_t kMostFrames = 8;
  const auto is_machinery = [&](uint32_t index) {
    const Location& location = profile.locations[index];
    const std::string& name = location.calls.front().function;
    return location.in_kernel &&
           (name.starts_with("bpf_trace_run") || name.starts_with("__bpf_trace_") ||
            name.starts_with("__traceiter_") || name.starts_with("perf_trace_"));
  };
  std::vector<uint32_t> locations = stack.Unpack();
  const auto leaves =
      locations.end() - static_cast<ptrdiff_t>(std::min(locations.size(), kMostFrames));
  locations.erase(std::find_if(leaves, locations.end(), is_machinery), locations.end());
  return locations;
}

void SeparateProfiler(const RawWindow& window, Profile& profile) {
  TrimStacks(window.events_with_hooks, WithoutHookFrames, profile);
  std::set<EvselId> allocations;
  for (const Event& event : profile.events) {
    if (event.pmu == kAllocatorPmu) allocations.insert(event.id);
  }
  if (!allocations.empty()) TrimStacks(allocations, WithoutAllocator, profile);
  ChargeProfiler(window, profile);
}

}  // namespace pmuagent
