// The checks of `pmuagent selftest`. Each records a workload whose answer is known, and compares.
// The limits leave room for sampling noise and for a busy host, and none for a wrong answer.
#pragma once

#include <span>
#include <string>

#include "agent/collect/selftest/trial.h"

namespace pmuagent::selftest {

struct Verdict {
  bool passed = false;
  std::string expected;
  std::string got;
};

struct Check {
  const char* name;
  bool needs_pmu;
  // The status kUnavailable skips the check, and any other error fails it.
  absl::StatusOr<Verdict> (*run)(const Place& place);
};

std::span<const Check> AllChecks();

}  // namespace pmuagent::selftest
