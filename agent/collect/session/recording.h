// One recording from its start to its profile, with every run of a repeated COMMAND. It runs on the
// main thread.
#pragma once

#include <functional>
#include <vector>

#include "agent/collect/session/session.h"
#include "agent/profile/model/calls.h"

namespace pmuagent {

struct Recording {
  Profile profile;
  std::vector<TracedFunction> functions;
  int status = 0;  // COMMAND's.
};

// Says whether the events that have been opened can give what is wanted of them.
using OpenedCheck = std::function<absl::Status(Session&)>;

// Runs until the duration, COMMAND or a signal ends it, and logs the warnings. It fails early if
// `check` does, and late if no event has counted.
absl::StatusOr<Recording> MakeRecording(const RunRequest& request, bool stdout_is_data,
                                        const OpenedCheck& check);

}  // namespace pmuagent
