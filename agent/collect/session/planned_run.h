// A request, checked against this host and turned into groups of events. That needs no privilege.
#pragma once

#include <memory>
#include <optional>

#include "agent/collect/session/run_request.h"
#include "agent/collect/sources/host.h"

namespace pmuagent {

struct PlannedRun {
  static absl::StatusOr<std::unique_ptr<PlannedRun>> Of(RunRequest request);

  // How long it takes until each group has had its turn; 0 if none has to wait.
  uint64_t RoundNs() const;
  // A window in which an event never ran could not be scaled up, and windows would not add up.
  absl::Status CheckFitsWindow(uint64_t window_ns) const;

  RunRequest request;
  DescribedHost described;
  PlannedEvents events;
  std::optional<RecordedHost> host;  // Always set. It refers to `described`.
};

}  // namespace pmuagent
