#include "agent/formats/folded.h"

#include <map>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_format.h>

#include "agent/profile/comparison.h"
#include "agent/profile/names.h"

namespace pmuagent {
namespace {

// With its space, a stack sorts as its whole line does.
std::map<std::string, uint64_t> Fold(const Profile& profile, const View& view) {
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
  std::string line;
  for (const auto& [key, value] : by_stack) {
    line = key.first.empty() ? kUnnamed : FoldedName(key.first);
    for (const StringView frame : names.Of(profile.stacks[key.second]))
      line.append(1, ';').append(frame.data(), frame.size());
    lines[line += ' '] += value;
  }
  for (const Event& event : profile.events) {
    if (is_shown(event.id)) lines[absl::StrCat(kLost, " ")] += event.scaled_lost;
  }
  std::erase_if(lines, [](const auto& entry) { return entry.second == 0; });
  return lines;
}

}  // namespace

std::string FormatFolded(const Profile& profile, const View& view) {
  const std::map<std::string, uint64_t> lines = Fold(profile, view);
  size_t bytes = 0;
  for (const auto& [stack, value] : lines) bytes += stack.size() + sizeof("18446744073709551615");
  std::string text;
  text.reserve(bytes);
  for (const auto& [stack, value] : lines) absl::StrAppend(&text, stack, value, "\n");
  return text;
}

std::string FormatFoldedComparison(const Profile& profile, const View& view) {
  const Exposure exposure = ExposureOf(*view.base, profile, view.value.ids.front());
  std::map<std::string, std::pair<double, uint64_t>> lines;
  for (const auto& [stack, value] : Fold(*view.base, view)) {
    lines[stack].first = static_cast<double>(value) * exposure.now / exposure.base;
  }
  for (const auto& [stack, value] : Fold(profile, view)) lines[stack].second = value;
  std::string text;
  for (const auto& [stack, values] : lines) {
    absl::StrAppendFormat(&text, "%s%.0f %d\n", stack, values.first, values.second);
  }
  return text;
}

}  // namespace pmuagent
