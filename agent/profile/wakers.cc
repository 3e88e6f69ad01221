#include "agent/profile/wakers.h"

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "agent/profile/names.h"

namespace pmuagent {
namespace {

// These are stored in files, so they never change.
constexpr char kWakerAttribute[] = "waker";
constexpr char kWakerFramesAttribute[] = "waker_frames";

// An interpreted function, which has its file in brackets, says most about a program.
int WorthOf(const std::string& frame) {
  if (absl::EndsWith(frame, kKernelSuffix)) return 0;
  if (frame.starts_with('[') || frame.starts_with("__")) return 1;
  return frame.ends_with(')') && absl::StrContains(frame, " (") ? 3 : 2;
}

}  // namespace

std::optional<Waker> Waker::Of(const Profile& profile, const Sample& sample) {
  if (sample.context == kNoContext) return std::nullopt;
  const auto& attributes = profile.contexts[sample.context].attributes;
  if (!attributes.contains(kWakerAttribute)) return std::nullopt;
  Waker waker{attributes.at(kWakerAttribute)};
  if (attributes.contains(kWakerFramesAttribute))
    waker.frames = absl::StrSplit(attributes.at(kWakerFramesAttribute), ';', absl::SkipEmpty());
  return waker;
}

void Waker::AddTo(SampleContext& context) const {
  context.attributes[kWakerAttribute] = comm;
  if (!frames.empty()) context.attributes[kWakerFramesAttribute] = absl::StrJoin(frames, ";");
}

std::string Waker::Summary() const {
  constexpr size_t kMostFrames = 4;
  std::vector<StringView> telling;
  int best = 0;
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
    const int worth = WorthOf(*frame);
    if (worth > best) telling.clear();
    best = std::max(best, worth);
    if (worth == best && telling.size() < kMostFrames) telling.emplace_back(*frame);
  }
  return absl::StrCat(comm, frames.empty() ? "" : ": ", absl::StrJoin(telling, " < "));
}

}  // namespace pmuagent
