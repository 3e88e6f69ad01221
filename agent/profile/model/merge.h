// Merges profiles by the names of their events and frames. It is used by one thread at a time.
#pragma once

#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "agent/base/interner.h"
#include "agent/base/status.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

// Adds profiles up, one at a time. It holds each distinct thing once, and only what a sample uses.
class Merger {
 public:
  // Fails, and changes nothing, if a total would pass what pprof can store.
  absl::Status Add(const Profile& part);
  Profile Finish() &&;

 private:
  using Identity = std::tuple<std::string, std::string, double>;
  using Ids = absl::flat_hash_map<EvselId, EvselId>;

  struct MergedEvent {
    Event event;
    // Equal for events that were in one group in every part, and so can be divided by each other.
    uint32_t group_history = 0;
    // Equal for events that counted in the same parts, and so can be in one metric.
    uint32_t counting_history = 0;
    std::set<uint32_t> first_groups;  // Those that it has been in, by the id of their first member.
  };

  void AddDescription(const Profile& part);
  Ids AddEvents(const Profile& part);
  void AddSamples(const Profile& part, const Ids& ids);
  void AddMetrics(const Profile& part, const Ids& ids);
  void NumberGroups();

  Profile merged_{.parts = 0};
  std::map<Identity, MergedEvent> events_;
  std::set<EvselId> used_ids_;
  std::set<std::string> hosts_;
  std::set<std::string> warnings_;
  Interner<Module> modules_;
  Interner<Location> locations_;
  Interner<Stack> stacks_;
  Interner<Task> tasks_;
  Interner<SampleContext> contexts_;
  size_t exact_parts_ = 0;
  absl::flat_hash_map<std::pair<Task, EvselId>, uint64_t> exact_;
  SampleSums samples_;
};

}  // namespace pmuagent
