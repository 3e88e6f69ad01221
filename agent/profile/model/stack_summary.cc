#include "agent/profile/model/stack_summary.h"

#include <absl/strings/str_join.h>

#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

// From the kind that says least about a program to the kind that says most.
enum Worth { kOfKernel, kOfInternals, kOfNativeCode, kOfScript };

Worth WorthOf(const Profile& profile, const Location& location, const Call& call) {
  if (location.in_kernel) return kOfKernel;
  if (call.function.empty() || call.function.starts_with("__")) return kOfInternals;
  return call.is_known_by_file() || profile.modules[location.module].is_interpreted ? kOfScript
                                                                                    : kOfNativeCode;
}

}  // namespace

std::string SummaryOf(const Profile& profile, const std::string& comm, uint32_t stack,
                      bool with_inlined_calls) {
  constexpr size_t kMostFrames = 4;
  const Stack& frames = profile.stacks[stack];
  std::vector<std::string> telling;
  Worth best = kOfKernel;
  const auto has_place = [&](Worth worth) {
    if (worth > best) telling.clear();
    best = std::max(best, worth);
    return worth == best && telling.size() < kMostFrames;
  };
  for (size_t depth = frames.locations.size(); depth-- > 0;) {
    const Location& location = profile.locations[frames.locations[depth]];
    for (size_t index = with_inlined_calls ? location.calls.size() : 1; index-- > 0;) {
      const Call& call = location.calls[index];
      if ((index != 0 && call.function.empty()) || !has_place(WorthOf(profile, location, call)))
        continue;
      telling.push_back(
          absl::StrCat(FoldedName(index == 0 ? SymbolName(profile, location) : NameOf(call)),
                       location.in_kernel ? kKernelSuffix : ""));
    }
  }
  if (!frames.complete() && has_place(kOfInternals)) telling.emplace_back(kTruncated);
  return absl::StrCat(comm, telling.empty() ? "" : ": ", absl::StrJoin(telling, " < "));
}

}  // namespace pmuagent
