// One recording from its start to its profile. `record` and `trace` call it on the main thread.
#pragma once

#include <vector>

#include "agent/cli/commands.h"
#include "agent/profile/calls.h"

namespace pmuagent {

struct Recording {
  Profile profile;
  std::vector<TracedFunction> functions;
  int status = 0;  // COMMAND's.
};

// Fails if no event has counted, or with `strict` if any has not.
absl::Status CheckCounted(const Profile& profile, bool strict);

// Runs until the duration, COMMAND or a signal ends it, and logs the warnings. It fails early if
// the events cannot give what `outputs` need, and late if none of them counted.
absl::StatusOr<Recording> MakeRecording(const RecordArguments& arguments,
                                        const RecordOptions& options,
                                        const std::vector<Output>& outputs);

// For -r, when the run after `earlier_runs` has ended with another status than those.
std::string WarningOfOddRun(size_t earlier_runs, int status, int usual_status);

}  // namespace pmuagent
