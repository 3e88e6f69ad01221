#include "agent/cli/report_inputs.h"

#include "agent/base/text.h"
#include "agent/fleet/pyroscope_reader.h"
#include "agent/formats/loading/local_binaries.h"
#include "agent/profile/model/merge.h"
#include "agent/profile/model/names.h"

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
  profile.target = {};
  profile.start_ns = times.since_ns;
  profile.end_ns = times.until_ns;
  profile.duration_ns = duration_ns;
  for (Event& event : profile.events) event.duration_ns = duration_ns;
  profile.target.description = Printable(
      absl::StrCat("the hosts in Pyroscope",
                   options.selector.is_empty() ? "" : " with " + options.selector.ToString(),
                   " since ", FormatTimeNs(times.since_ns)));
  profile.sampling = "with their time and the margins estimated";
  return MergedFiles{std::move(profile)};
}

}  // namespace pmuagent
