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
  constexpr ptrdiff_t kMostFrames = 5;
  auto innermost = std::find_if(frames.rbegin(), frames.rend(), [](const std::string& frame) {
    return !absl::EndsWith(frame, kKernelSuffix);
  });
  if (innermost == frames.rend()) innermost = frames.rbegin();
  const auto end = innermost + std::min(kMostFrames, frames.rend() - innermost);
  return absl::StrCat(comm, frames.empty() ? "" : ": ", absl::StrJoin(innermost, end, " < "));
}

}  // namespace pmuagent
