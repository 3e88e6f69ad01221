#pragma once

#include <string>
#include <vector>

#include "agent/formats/codecs/folded.h"
#include "agent/profile/model/merge.h"

namespace pmuagent {

// A sample of `app;main;FUNCTION`.
struct Count {
  std::string event;
  std::string function;
  uint64_t value = 0;
  uint64_t samples = 100;
};

// The events are one group, numbered in the order in which they first appear.
inline Profile ProfileOf(const std::vector<Count>& counts, uint64_t seconds = 1) {
  Profile profile{.duration_ns = seconds * 1'000'000'000,
                  .modules = {{"/bin/app", "b1"}},
                  .locations = {{.calls = {{"main"}}}},
                  .tasks = {{.pid = 7, .comm = "app", .cgroup = "/system.slice/app.service"}}};
  Interner<std::string> events;
  for (const Count& count : counts) {
    const EvselId id = events.Intern(count.event);
    if (id == profile.events.size()) {
      const Meaning meaning = count.event == "cycles"         ? Meaning::kCycles
                              : count.event == "instructions" ? Meaning::kInstructions
                                                              : Meaning::kOther;
      profile.events.push_back({.id = id,
                                .origin = id,
                                .name = count.event,
                                .meaning = meaning,
                                .has_stacks = true,
                                .duration_ns = profile.duration_ns,
                                .coverage = 1});
    }
    Event& event = profile.events[id];
    event.scaled_total = event.books.total = event.books.attributed += count.value;
    profile.samples.push_back(
        {0, static_cast<uint32_t>(profile.stacks.size()), 0, id, {count.value, count.samples}});
    profile.stacks.push_back({{0, static_cast<uint32_t>(profile.locations.size())}, PA_WHOLE});
    profile.locations.push_back({.calls = {{count.function}}});
  }
  return profile;
}

inline View ViewOf(const Profile& profile, const std::string& event) {
  return {.value = ChooseValue(profile.events, event).value()};
}

inline std::string FormatFolded(const Profile& profile, const View& view) {
  std::string text;
  WriteFolded(profile, view, [&](StringView piece) { absl::StrAppend(&text, piece); });
  return text;
}

inline std::string FoldedBy(const Profile& profile, const std::string& event) {
  return FormatFolded(profile, ViewOf(profile, event));
}

inline Profile Merged(const std::vector<Profile>& parts) {
  Merger merger;
  for (const Profile& part : parts) merger.Add(part).IgnoreError();
  return std::move(merger).Finish();
}

}  // namespace pmuagent
