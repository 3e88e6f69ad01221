// Counts one run after another, with no sampling. It runs on the main thread.
#pragma once

#include <functional>

#include "agent/collect/session/run_request.h"
#include "agent/profile/analysis/counted_runs.h"

namespace pmuagent {

struct Intervals {
  uint64_t length_ns = 0;  // 0 for none.
  // It is given each interval as that ends, and the run so far. Without it they are kept.
  std::function<absl::Status(const Profile& interval, const Profile& run)> show;
};

struct Counts {
  CountedRuns counted;
  int status = 0;  // COMMAND's.
};

// Logs the warnings, and fails if no event has counted.
absl::StatusOr<Counts> CountRuns(RunRequest request, const Intervals& intervals,
                                 bool stdout_is_data);

}  // namespace pmuagent
