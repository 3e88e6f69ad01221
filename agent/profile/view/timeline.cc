#include "agent/profile/view/timeline.h"

#include <algorithm>

#include <absl/strings/str_format.h>

#include "agent/profile/view/filter.h"

namespace pmuagent {
namespace {

uint64_t PartsToCover(uint64_t whole, uint64_t part) {
  return whole / part + (whole % part != 0 ? 1 : 0);
}

}  // namespace

uint64_t LengthOf(const Profile& profile) {
  return profile.start_ns != 0 ? profile.end_ns - std::min(profile.end_ns, profile.start_ns)
                               : profile.duration_ns;
}

uint64_t OffsetOf(const Profile& profile, const Sample& sample) {
  const uint64_t time_ns = profile.ContextOf(sample).time_ns;
  return time_ns - std::min(time_ns, profile.start_ns);
}

Steps::Steps(const Profile& profile, size_t most_steps) : profile_(profile) {
  const uint64_t own_steps =
      std::max<uint64_t>(PartsToCover(LengthOf(profile), profile.step_ns), 1);
  const uint64_t together = PartsToCover(own_steps, most_steps);
  step_ns_ = std::max(profile.step_ns, together * profile.step_ns);
  count_ = PartsToCover(own_steps, together);
}

size_t Steps::Of(const Sample& sample) const {
  return std::min<uint64_t>(OffsetOf(profile_, sample) / step_ns_, count_ - 1);
}

absl::Status CutTo(const Stretch& stretch, Profile& profile) {
  if (stretch.is_everything()) return absl::OkStatus();
  const uint64_t step_ns = profile.step_ns;
  if (step_ns == 0) {
    return UsageError(
        "it has no timeline; record it with --timeline, or choose among the daemon's windows with "
        "--since and --until");
  }
  const uint64_t length_ns = LengthOf(profile);
  if (stretch.from_ns >= length_ns) {
    return UsageError(absl::StrFormat("it ends after %.3f s; give an earlier --from",
                                      static_cast<double>(length_ns) / 1e9));
  }
  const uint64_t from_ns = stretch.from_ns / step_ns * step_ns;
  const uint64_t to_ns = stretch.to_ns >= length_ns
                             ? length_ns
                             : std::min(length_ns, PartsToCover(stretch.to_ns, step_ns) * step_ns);
  RemoveSamples(profile, [&](const Sample& sample) {
    const uint64_t offset_ns = OffsetOf(profile, sample);
    return offset_ns < from_ns || (offset_ns >= to_ns && to_ns != length_ns);
  });
  // What ends early is no longer a run, and so is compared per second.
  if (to_ns != length_ns && profile.target.kind == Subject::kRuns)
    profile.target.kind = Subject::kPartOfRuns;
  profile.exact.reset();
  profile.duration_ns = to_ns - from_ns;
  if (profile.start_ns != 0) {
    profile.start_ns += from_ns;
    profile.end_ns = profile.start_ns + profile.duration_ns;
  } else {
    for (SampleContext& context : profile.contexts)
      context.time_ns -= std::min(context.time_ns, from_ns);
  }
  for (Event& event : profile.events) {
    if (event.duration_ns != 0) event.duration_ns = profile.duration_ns;
    if (!event.Counted() || event.has_stacks) continue;
    event.status = EventStatus::kNotCounted;
    event.reason = "it has no timeline";
  }
  return absl::OkStatus();
}

}  // namespace pmuagent
