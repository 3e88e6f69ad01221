#include "agent/cli/report_inputs.h"

#include <absl/strings/str_join.h>

#include "agent/base/text.h"
#include "agent/fleet/pyroscope_reader.h"
#include "agent/profile/merge.h"
#include "agent/profile/names.h"
#include "agent/report/local_binaries.h"

namespace pmuagent {

absl::StatusOr<MergedFiles> LoadSide(const std::vector<std::string>& paths,
                                     const ServerSettings& server, const LoadOptions& options) {
  if (server.url.empty()) return LoadProfiles(paths, options);
  FleetQuery query{options.selector, options.times, options.sorted_labels};
  TimeRange& times = query.times;
  times.until_ns = std::min(times.until_ns, ReadClockNs(CLOCK_REALTIME));
  if (times.since_ns == 0) times.since_ns = times.until_ns - 3600 * kNsPerSecond;
  Merger merger;
  LocalNames names;
  ASSIGN_OR_RETURN(const uint64_t duration_ns,
                   ReadFromPyroscope(server, query, [&](LoadedProfile part) {
                     NameFromLocalFiles(part, options.naming, names);
                     options.filter.Apply(part.profile);
                     for (Task& task : part.profile.tasks) {
                       if (options.merge_threads) task.comm = WithoutThreadNumber(task.comm);
                     }
                     return merger.Add(part.profile);
                   }));
  Profile profile = std::move(merger).Finish();
  profile.parts = 1;
  profile.start_ns = times.since_ns;
  profile.end_ns = times.until_ns;
  profile.duration_ns = duration_ns;
  for (Event& event : profile.events) event.duration_ns = duration_ns;
  profile.target = Printable(
      absl::StrCat("the hosts in Pyroscope",
                   options.selector.is_empty() ? "" : " with " + options.selector.ToString(),
                   " since ", FormatTimeNs(times.since_ns)));
  profile.sampling = "with their time and the margins estimated";
  return MergedFiles{std::move(profile)};
}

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

}  // namespace pmuagent
