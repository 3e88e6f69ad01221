// Sums of weights, event by event: what a row, a frame or a whole profile has counted.
#pragma once

#include <vector>

#include <absl/container/inlined_vector.h>

#include "agent/profile/model/profile.h"

namespace pmuagent {

// The events that have stacks, group by group.
std::vector<const Event*> ColumnsOf(const Profile& profile);

// A weight for each evsel id. An event that is absent has none.
class Columns {
 public:
  void Add(EvselId id, const Weight& weight);
  void Add(const Columns& other) {
    for (const auto& [id, weight] : other.weights_) Add(id, weight);
  }
  Weight operator[](EvselId id) const;
  uint64_t ValueOf(const std::vector<EvselId>& ids) const;
  bool empty() const { return weights_.empty(); }

 private:
  size_t PlaceOf(EvselId id) const;

  absl::InlinedVector<std::pair<EvselId, Weight>, 2> weights_;  // By id.
};

}  // namespace pmuagent
