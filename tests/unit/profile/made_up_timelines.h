#pragma once

#include <functional>

#include "agent/formats/codecs/pprof_writer.h"
#include "agent/formats/loading/loader.h"
#include "agent/profile/view/timeline.h"
#include "tests/unit/profile/made_up_profiles.h"

namespace pmuagent {

inline constexpr uint64_t kTickNs = 10'000'000;

// A minute at 100 Hz. `function_at` names the function of a tick, or gives nothing for none.
inline Profile MinuteOf(const std::function<std::string(uint64_t)>& function_at) {
  std::vector<Count> counts;
  std::vector<uint32_t> steps;
  for (uint32_t tick = 0; tick < 6000; ++tick) {
    const std::string function = function_at(tick);
    if (function.empty()) continue;
    counts.push_back({"clock", function, kTickNs, 1});
    steps.push_back(tick / 10);
  }
  Profile profile = ProfileOf(counts, 60);
  profile.events[0].unit = "ns";
  profile.start_ns = 5'000'000'007;
  profile.end_ns = profile.start_ns + profile.duration_ns;
  profile.step_ns = kDefaultStepNs;
  for (uint64_t step = 0; step < 600; ++step)
    profile.contexts.push_back({profile.start_ns + step * kDefaultStepNs});
  for (size_t index = 0; index < steps.size(); ++index)
    profile.samples[index].context = steps[index];
  return ReadProfile(FormatPprof(profile, {})).value().profile;
}

inline Profile TwoBursts() {
  return MinuteOf([](uint64_t tick) {
    return tick < 10 ? "early" : tick / 10 == 30 ? "late" : "";
  });
}

}  // namespace pmuagent
