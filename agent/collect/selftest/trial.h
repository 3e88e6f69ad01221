// One recording of a built-in workload, with the sums that the checks of `pmuagent selftest`
// compare. The workload runs in a child that is bound to one CPU; the recorder is the one that
// `record` uses.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "agent/base/fd.h"
#include "agent/base/status.h"
#include "agent/collect/perf/options.h"
#include "agent/collect/selftest/workloads.h"
#include "agent/plan/events/machine.h"
#include "agent/profile/model/profile.h"

namespace pmuagent::selftest {

struct Place {
  const Machine& machine;
  int cpu = 0;
};

class Trial {
 public:
  using StackFilter = std::function<bool(const Stack&)>;

  // The status is kUnavailable, with the reason, if this host cannot sample one of the events.
  // `reference` is an event that a counter of the workload's own counts beside them, if any.
  static absl::StatusOr<Trial> Run(const Place& place, const std::string& events,
                                   const Sampling& sampling, Workload workload,
                                   const std::string& reference = "");
  // For a workload that is always busy. If the first event is too rare for a safe period to give
  // enough samples, it runs again at a period that suits the rate that was seen.
  static absl::StatusOr<Trial> RunForSamples(const Place& place, const std::string& events,
                                             const Sampling& sampling, Workload workload);

  const Profile& profile() const { return profile_; }
  const Truth& truth() const { return *truth_; }
  uint64_t reference_count() const { return reference_count_; }
  // Those of the CPU, in the order in which they were named.
  const std::vector<Event>& events() const { return profile_.events; }

  double Sum(const Event& event, const StackFilter& filter) const;
  double All(const Event& event) const;
  // Of the stacks that have the function.
  double In(const Event& event, const std::string& function) const;
  size_t FramesOf(const std::string& function, const Stack& stack) const;

 private:
  static absl::StatusOr<Trial> RunPlan(const Place& place, const Plan& plan,
                                       const Sampling& sampling, Workload workload,
                                       const std::string& reference);

  uint64_t reference_count_ = 0;
  Profile profile_;
  std::unique_ptr<Truth> truth_;
};

// A counter that only counts, and only for one thread, which is the caller if it is 0. The status
// is kUnavailable if there is none.
absl::StatusOr<Fd> OpenCounterOf(int thread, const Place& place, const std::string& event);

}  // namespace pmuagent::selftest
