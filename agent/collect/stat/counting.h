// Counts events for `pmuagent stat`, with no sampling. TaskCounters and SliceCounters are the two
// ways to do it. The main thread calls them.
#pragma once

#include "agent/profile/model/profile.h"

namespace pmuagent {

class Counting {
 public:
  virtual ~Counting() = default;

  // What had to change for the events to open.
  virtual std::vector<std::string> warnings() const = 0;
  virtual absl::Status Start() = 0;
  // Waits until that time, or until one of `stop_fds` is readable.
  virtual absl::Status Run(uint64_t until_ns, const std::vector<int>& stop_fds) = 0;
  virtual void Stop() = 0;
  // Each event with its counts since the last call. `scaled_attributed` is the target's.
  virtual absl::StatusOr<std::vector<Event>> Read() = 0;
};

}  // namespace pmuagent
