#include "agent/symbolize/sample_contexts.h"

#include <absl/strings/match.h>

#include "agent/profile/names.h"
#include "agent/profile/wakers.h"
#include "agent/symbolize/own_frames.h"

namespace pmuagent {
namespace {

bool EntersInterrupt(const std::string& frame) {
  return absl::EndsWith(frame, kKernelSuffix) &&
         std::ranges::any_of(std::array{"asm_sysvec_", "asm_common_interrupt", "asm_fred_entry",
                                        "el1h_64_irq", "el0t_64_irq"},
                             [&](const char* start) { return absl::StartsWith(frame, start); });
}

// A timer or a device has nothing to do with the task that it happens to interrupt.
Waker WakerAt(const RawSums::Place& place, const Profile& profile, const FrameNames& names) {
  Stack stack = profile.stacks[place.stack];
  stack.locations = WithoutHookFrames(profile, stack.locations);
  const std::vector<StringView> frames = names.Of(stack);
  Waker waker{profile.tasks[place.task].comm, {frames.begin(), frames.end()}};
  const auto interrupt = std::ranges::find_if(waker.frames, EntersInterrupt);
  if (interrupt != waker.frames.end()) return {"[interrupt]", {interrupt, waker.frames.end()}};
  return waker;
}

}  // namespace

void AddTimesAndWakers(const RawWindow& window, Profile& profile) {
  const RawSums& sums = window.sums;
  const std::vector<SampleContext> accesses = std::exchange(profile.contexts, {});
  std::optional<FrameNames> names;
  for (const auto& [access, step, waker] : sums.contexts.all()) {
    SampleContext& context =
        profile.contexts.emplace_back(access != kNoContext ? accesses[access] : SampleContext{});
    if (profile.step_ns != 0) context.time_ns = profile.start_ns + step * profile.step_ns;
    if (waker == PA_WAKER_OUT_OF_SIGHT) Waker{"[other]"}.AddTo(context);
    const auto place = sums.named.find(waker);
    if (waker == 0 || place == sums.named.end()) continue;
    if (!names) names.emplace(profile, true);
    WakerAt(place->second, profile, *names).AddTo(context);
  }
}

}  // namespace pmuagent
