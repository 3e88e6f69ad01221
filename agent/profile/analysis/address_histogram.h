// Adds up a function's counts by address.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "agent/base/status.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

// Where in one function the counts fell. It holds only what was sampled, and knows events by id.
struct AddressHistogram {
  using Weights = absl::flat_hash_map<std::pair<uint64_t, EvselId>, Weight>;  // By address.

  std::string function;
  uint32_t module = 0;
  std::vector<uint32_t> locations;
  Weights self;
  Weights in_callees;  // At the call that led there.
};

// One for each module that has a function of that name in some stack, or code inlined from one.
absl::StatusOr<std::vector<AddressHistogram>> HistogramsOfFunction(const Profile& profile,
                                                                   StringView name);

}  // namespace pmuagent
