// Counts for COMMAND, processes or threads with events that follow those tasks, as `perf stat`
// does. The kernel keeps such counts exact, and adds those of children. It needs no BPF.
#pragma once

#include "agent/perf/negotiation.h"
#include "agent/perf/perf_event.h"
#include "agent/record/host.h"
#include "agent/stat/counting.h"

namespace pmuagent {

class TaskCounters : public Counting {
 public:
  // Whether the target is given by tasks alone, and the kernel itself counts every event.
  static bool CanCount(const Plan& plan, const RecordOptions& options);
  static absl::StatusOr<std::unique_ptr<Counting>> Open(const RecordedHost& host, const Plan& plan,
                                                        const RecordOptions& options);

  std::vector<std::string> warnings() const override { return accepted_.warnings; }
  absl::Status Start() override;
  absl::Status Run(uint64_t until_ns, const std::vector<int>& stop_fds) override;
  void Stop() override;
  absl::StatusOr<std::vector<Event>> Read() override;
  std::vector<uint32_t> Descendants() const override;

 private:
  // One group, for one task on one CPU. Either may be -1, for all.
  struct Opened {
    const Group* group = nullptr;
    bool starts_at_exec = false;
    std::vector<Fd> events;
    std::vector<Reading> before;
    // Only for a task on one CPU. The group's time_enabled then includes the time on other CPUs,
    // and this event's time_running does not.
    Fd time_on_cpu;
    uint64_t time_on_cpu_before_ns = 0;
  };

  TaskCounters(const RecordedHost& host, const RecordOptions& options)
      : host_(host), options_(options) {}
  std::vector<int> Threads() const;
  absl::Status OpenGroup(const Group& group, int thread, int cpu);
  void Control(unsigned request, bool at_start) const;

  const RecordedHost& host_;
  const RecordOptions options_;
  AcceptedPlan accepted_;
  std::vector<Opened> opened_;
};

}  // namespace pmuagent
