#include "agent/profile/view/filter.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/text.h"
#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

// The folder of a cgroup, or its path with or without the slashes at its ends.
std::string CleanCgroupPath(StringView typed) {
  std::string path = "/";
  for (const StringView part :
       absl::StrSplit(absl::StripAsciiWhitespace(typed), '/', absl::SkipEmpty())) {
    absl::StrAppend(&path, part, "/");
  }
  for (const StringView mount : {"/sys/fs/cgroup/unified/", "/sys/fs/cgroup/"}) {
    if (absl::StartsWith(path, mount)) return path.substr(mount.size() - 1);
  }
  return path;
}

// Values are scaled up by coverage and the books are not, so they part in the same proportion.
void MoveToFiltered(const Weight& removed, uint64_t all, Event& event) {
  const auto raw = static_cast<uint64_t>(__uint128_t{event.books.attributed} * removed.value /
                                         std::max<uint64_t>(all, 1));
  event.books.attributed -= raw;
  event.books.filtered += raw;
  event.scaled_lost =
      0;  // Whose it was is not known, so it stays in the books and leaves the rows.
  event.samples -= std::min(event.samples, removed.samples);
}

}  // namespace

absl::StatusOr<SampleFilter> SampleFilter::Make(const std::string& comm_glob, StringView cgroup,
                                                const std::string& frame_pattern) {
  SampleFilter filter;
  filter.comm_ = comm_glob;
  if (!cgroup.empty()) filter.cgroup_ = CleanCgroupPath(cgroup);
  if (frame_pattern.empty()) return filter;
  filter.focus_ = std::make_shared<RE2>(frame_pattern, RE2::Quiet);
  if (filter.focus_->ok()) return filter;
  return UsageError("--focus is not a regular expression: ", filter.focus_->error(),
                    "; put a backslash before any of \\.+*?()|[]{}^$ that is part of a name");
}

bool SampleFilter::Keeps(const Task& task) const {
  return (comm_.empty() || task.comm == comm_ || MatchesGlob(comm_, task.comm)) &&
         (cgroup_.empty() || absl::StartsWith(task.cgroup + "/", cgroup_));
}

std::vector<bool> SampleFilter::StacksInFocus(const Profile& profile) const {
  std::vector<bool> stacks(profile.stacks.size(), true);
  if (!focus_) return stacks;
  const auto matches = [&](const std::string& name) { return RE2::PartialMatch(name, *focus_); };
  const FrameNames names(profile, true);
  std::vector<bool> locations;
  for (uint32_t index = 0; index < profile.locations.size(); ++index) {
    const std::vector<std::string>& frames = names.At(index);
    Call plain = profile.locations[index].calls.front();
    plain.function = WithoutCloneSuffix(plain);
    locations.push_back(std::any_of(frames.begin(), frames.end(), matches) ||
                        matches(FunctionName(profile, profile.locations[index])) ||
                        matches(NameOf(plain)));
  }
  const bool cut_matches = matches(kTruncated);
  for (size_t index = 0; index < stacks.size(); ++index) {
    const Stack& stack = profile.stacks[index];
    stacks[index] = (!stack.complete() && cut_matches) ||
                    std::any_of(stack.locations.begin(), stack.locations.end(),
                                [&](uint32_t location) { return locations[location]; });
  }
  return stacks;
}

void SampleFilter::Apply(Profile& profile) const {
  if (keeps_all()) return;
  // Exact totals know neither stacks nor threads.
  if (focus_ || !comm_.empty()) profile.exact.reset();
  if (profile.exact)
    std::erase_if(*profile.exact, [&](const ExactCount& count) { return !Keeps(count.process); });
  std::vector<bool> tasks;
  std::vector<bool> roots_in_focus;  // What stands for a comm in folded text may be a function.
  for (const Task& task : profile.tasks) {
    tasks.push_back(Keeps(task));
    roots_in_focus.push_back(focus_ && task.pid == 0 && RE2::PartialMatch(task.comm, *focus_));
  }
  const std::vector<bool> stacks = StacksInFocus(profile);
  RemoveSamples(profile, [&](const Sample& sample) {
    return !tasks[sample.task] || !(stacks[sample.stack] || roots_in_focus[sample.task]);
  });
}

void PartAtOneTime(TimeRange& base, TimeRange& now) {
  base.by_middle = now.by_middle = true;
  if (now.since_ns == 0 && base.until_ns < now.until_ns) now.since_ns = base.until_ns;
  if (base.until_ns == UINT64_MAX && base.since_ns < now.since_ns) base.until_ns = now.since_ns;
}

void RemoveSamples(Profile& profile, const std::function<bool(const Sample&)>& is_unwanted) {
  std::map<EvselId, Weight> removed;
  std::map<EvselId, uint64_t> all;
  std::erase_if(profile.samples, [&](const Sample& sample) {
    all[sample.evsel] += sample.weight.value;
    if (!is_unwanted(sample)) return false;
    removed[sample.evsel] += sample.weight;
    return true;
  });
  for (Event& event : profile.events) MoveToFiltered(removed[event.id], all[event.id], event);
}

}  // namespace pmuagent
