// One recording of a built-in workload, with the sums that the checks of `pmuagent selftest`
// compare. The workload runs in a child that is bound to one CPU; the recorder is the one that
// `record` uses.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "agent/base/fd.h"
#include "agent/base/status.h"
#include "agent/events/machine.h"
#include "agent/perf/options.h"
#include "agent/profile/profile.h"
#include "agent/selftest/workloads.h"

namespace pmuagent::selftest {

struct Place {
  const Machine& machine;
  int cpu = 0;
};

class Trial {
 public:
  using StackFilter = std::function<bool(const Stack&)>;

  // The status is kUnavailable, with the reason, if this host cannot sample one of the events.
  static absl::StatusOr<Trial> Run(const Place& place, const std::string& events,
                                   const Sampling& sampling, Workload workload);

  const Profile& profile() const { return profile_; }
  const Truth& truth() const { return *truth_; }
  // Those of the CPU, in the order in which they were named.
  const std::vector<Event>& events() const { return profile_.events; }

  double Sum(const Event& event, const StackFilter& filter) const;
  double All(const Event& event) const;
  // Of the stacks that have the function.
  double In(const Event& event, const std::string& function) const;
  size_t FramesOf(const std::string& function, const Stack& stack) const;

 private:
  Profile profile_;
  std::unique_ptr<Truth> truth_;
};

// A counter that only counts, and only for the calling thread. kUnavailable if there is none.
absl::StatusOr<Fd> OpenCounterOfThisThread(const Place& place, const std::string& event);

// Keeps the calling thread on that CPU.
bool BindTo(int cpu);

}  // namespace pmuagent::selftest
