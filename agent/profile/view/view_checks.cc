#include "agent/profile/view/view_checks.h"

#include <absl/strings/str_join.h>

namespace pmuagent {

absl::Status ResolveLabelKeys(const Profile& profile, View& view) {
  std::set<std::string> names;
  for (const Task& task : profile.tasks) {
    for (const auto& [name, value] : task.labels) names.insert(name);
  }
  for (SortKey& key : view.sort) {
    if (key.kind != SortKey::kLabel || profile.samples.empty()) continue;
    ASSIGN_OR_RETURN(key.label, FindLabelToSortBy(key.label, names));
  }
  return absl::OkStatus();
}

std::string WarningOfMixedCpus(const Profile& profile, const View& view) {
  std::set<std::string> models;
  for (const Host& host : profile.hosts) models.insert(host.cpu_model);
  models.erase("");
  if (models.size() < 2 || view.SortsBy(SortKey::OfLabel("cpu_model"))) return "";
  return absl::StrCat("this adds up the counts of ", models.size(),
                      " CPU models, on which the same event may mean something else: ",
                      absl::StrJoin(models, " and ").substr(0, 400),
                      "; keep them apart with --sort cpu_model,symbol, or choose one with --query");
}

void WarnOfEmptySortKeys(const View& view, Profile& profile) {
  if (view.SortsBy(SortKey::kTid) && std::none_of(profile.tasks.begin(), profile.tasks.end(),
                                                  [](const Task& task) { return task.tid != 0; })) {
    profile.warnings.emplace_back("the profile has no thread ids; a daemon keeps none");
  }
  if (view.SortsBy(SortKey::kWaker) &&
      std::ranges::none_of(profile.samples, [&](const Sample& sample) {
        return profile.ContextOf(sample).waker.has_value();
      }))
    profile.warnings.emplace_back("the profile has no wakers; record it with --off-cpu --wakers");
  if (view.SortsBy(SortKey::kSrcline) &&
      std::none_of(profile.locations.begin(), profile.locations.end(),
                   [](const Location& location) { return location.calls.back().line != 0; })) {
    profile.warnings.emplace_back(
        "the profile has no source lines; it needs debug information when it is recorded, and in "
        "the daemon --source-lines");
  }
}

}  // namespace pmuagent
