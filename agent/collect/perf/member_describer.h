// Says what each member of an accepted group will give, and where that is less than the user may
// expect. It opens nothing.
#pragma once

#include <string>
#include <vector>

#include "agent/collect/perf/options.h"
#include "agent/plan/events/evsel.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

// With nothing counted yet. `group` is the number that the user sees.
Event DescribeEvsel(const Evsel& evsel, uint32_t group);

class MemberDescriber {
 public:
  // It adds to the two lists. A change is something that --strict refuses.
  MemberDescriber(const CounterOptions& options, std::vector<std::string>& changes,
                  std::vector<std::string>& warnings)
      : options_(options), changes_(changes), warnings_(warnings) {}

  Event Describe(const Group& group, const Evsel& member, uint32_t number);

 private:
  const CounterOptions& options_;
  std::vector<std::string>& changes_;
  std::vector<std::string>& warnings_;
  bool has_warned_of_uncore_ = false;
};

}  // namespace pmuagent
