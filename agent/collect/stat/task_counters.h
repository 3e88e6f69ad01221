// Counts with perf events alone, as `perf stat` does. For COMMAND, processes or threads they follow
// those tasks, and the kernel keeps such counts exact. Where there is no BPF, it also counts for a
// cgroup or the host.
#pragma once

#include "agent/collect/perf/event_set.h"
#include "agent/collect/perf/negotiation.h"
#include "agent/collect/sources/host.h"
#include "agent/collect/stat/counting.h"

namespace pmuagent {

class TaskCounters : public Counting {
 public:
  // Whether the target is given by tasks alone, and the kernel itself counts every event.
  static bool CanCount(const Plan& plan, const RecordOptions& options);
  static absl::StatusOr<std::unique_ptr<Counting>> Open(const RecordedHost& host, const Plan& plan,
                                                        RecordOptions options);

  std::vector<std::string> warnings() const override { return accepted_.warnings; }
  absl::Status Start() override;
  absl::Status Run(uint64_t until_ns, const std::vector<int>& stop_fds) override;
  void Stop() override { events_.Stop(); }
  absl::StatusOr<std::vector<Event>> Read() override;

 private:
  TaskCounters() = default;

  AcceptedPlan accepted_;
  EventSet events_;
};

}  // namespace pmuagent
