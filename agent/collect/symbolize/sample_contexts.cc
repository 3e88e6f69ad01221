#include "agent/collect/symbolize/sample_contexts.h"

#include "agent/collect/symbolize/own_frames.h"

namespace pmuagent {
namespace {

bool EntersInterrupt(const Location& location) {
  return location.in_kernel &&
         std::ranges::any_of(
             std::array{"asm_sysvec_", "asm_common_interrupt", "asm_fred_entry", "el1h_64_irq",
                        "el0t_64_irq"},
             [&](const char* start) { return location.calls.front().function.starts_with(start); });
}

// A timer or a device has nothing to do with the task that it happens to interrupt.
Waker WakerAt(const RawSums::Place& place, const Profile& profile, const auto& add_stack) {
  const Stack& whole = profile.stacks[place.stack];
  const std::vector<uint32_t> locations = WithoutHookFrames(profile, whole.locations).Unpack();
  const auto interrupt = std::ranges::find_if(
      locations, [&](uint32_t index) { return EntersInterrupt(profile.locations[index]); });
  if (interrupt == locations.end())
    return {profile.tasks[place.task].comm, add_stack({locations, whole.cut})};
  return {"[interrupt]", add_stack({std::vector(interrupt, locations.end()), PA_WHOLE})};
}

}  // namespace

void AddTimesAndWakers(const RawWindow& window, Profile& profile) {
  const RawSums& sums = window.sums;
  const std::vector<SampleContext> accesses = std::exchange(profile.contexts, {});
  Interner<Stack> stacks;
  const auto add_stack = [&](const Stack& stack) -> uint32_t {
    return profile.stacks.size() + stacks.Intern(stack);
  };
  for (const auto& [access, step, waker] : sums.contexts.all()) {
    SampleContext& context =
        profile.contexts.emplace_back(access != kNoContext ? accesses[access] : SampleContext{});
    if (profile.step_ns != 0) context.time_ns = profile.start_ns + step * profile.step_ns;
    if (waker == PA_WAKER_OUT_OF_SIGHT) context.waker = {"[other]", add_stack({{}, PA_WHOLE})};
    const auto place = sums.named.find(waker);
    if (waker != 0 && place != sums.named.end())
      context.waker = WakerAt(place->second, profile, add_stack);
  }
  std::ranges::move(std::move(stacks).TakeAll(), std::back_inserter(profile.stacks));
}

}  // namespace pmuagent
