#include "agent/formats/folded.h"

#include <map>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_join.h>

#include "agent/profile/names.h"

namespace pmuagent {

std::string FormatFolded(const Profile& profile, const View& view) {
  const auto is_shown = [&](EvselId id) {
    return std::find(view.value.ids.begin(), view.value.ids.end(), id) != view.value.ids.end();
  };
  absl::flat_hash_map<std::pair<StringView, uint32_t>, uint64_t> by_stack;
  for (const Sample& sample : profile.samples) {
    if (is_shown(sample.evsel))
      by_stack[{profile.tasks[sample.task].comm, sample.stack}] += sample.weight.value;
  }
  const FrameNames names(profile, view.inlined_calls);
  std::map<std::string, uint64_t> lines;
  for (const auto& [key, value] : by_stack) {
    const std::string comm = key.first.empty() ? "[unnamed]" : FoldedName(key.first);
    // With its space, a stack sorts as its whole line does.
    lines[absl::StrCat(comm, ";", absl::StrJoin(names.Of(profile.stacks[key.second]), ";"), " ")] +=
        value;
  }
  for (const Event& event : profile.events) {
    if (is_shown(event.id)) lines[absl::StrCat(kLost, " ")] += event.scaled_lost;
  }
  std::string text;
  for (const auto& [stack, value] : lines) {
    if (value != 0) absl::StrAppend(&text, stack, value, "\n");
  }
  return text;
}

}  // namespace pmuagent
