// Resolves --value against a profile's events.
#pragma once

#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

// The column that sorts a report and weighs folded stacks. On a hybrid CPU, one written event is an
// evsel for each kind of core, and they are added up.
struct ValueChoice {
  std::string name;
  std::vector<EvselId> ids;  // Empty if no event has stacks.
  // If --value names a metric, that sorts a report and colours a flame graph. A ratio does not add
  // up, so the widths of frames are still those of the event.
  std::string metric;

  void Add(const Event& event) {
    absl::StrAppend(&name, ids.empty() ? "" : " + ", event.name);
    ids.push_back(event.id);
  }
};

// An empty `wanted` chooses the first event that counted something on a stack.
absl::StatusOr<ValueChoice> ChooseValue(const std::vector<Event>& events, StringView wanted,
                                        const std::vector<Metric>& metrics = {});

}  // namespace pmuagent
