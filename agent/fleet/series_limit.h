// Keeps the number of series on a server bounded. Publisher and Metrics each have one, which the
// symbolizer's thread uses.
#pragma once

#include <cstdint>
#include <map>

#include "agent/fleet/settings.h"

namespace pmuagent {

// Admits a bounded number of label sets. One that has been idle for a while gives up its place.
class SeriesLimit {
 public:
  static constexpr uint64_t kIdleNs = 15 * 60 * kNsPerSecond;

  explicit SeriesLimit(size_t most) : most_(most) {}
  void set_most(size_t most) { most_ = most; }

  static LabelSet Overflow() { return {{"service_name", "other"}}; }

  // The labels themselves; or, once three quarters of the places are taken, only their service;
  // or, once all are, the service `other`.
  LabelSet Admit(const LabelSet& labels, uint64_t now_ns) {
    const LabelSet service = {{"service_name", labels.at("service_name")}};
    for (const auto& [candidate, room] :
         {std::pair{&labels, most_ * 3 / 4}, {&service, most_ - 1}}) {
      if (!last_used_ns_.contains(*candidate) && last_used_ns_.size() >= room) continue;
      last_used_ns_[*candidate] = now_ns;
      return *candidate;
    }
    return Overflow();
  }

  void ForgetIdle(uint64_t now_ns, const auto& on_forgotten) {
    std::erase_if(last_used_ns_, [&](const auto& entry) {
      const bool is_idle = entry.second + kIdleNs < now_ns;
      if (is_idle) on_forgotten(entry.first);
      return is_idle;
    });
  }

 private:
  size_t most_;
  std::map<LabelSet, uint64_t> last_used_ns_;
};

}  // namespace pmuagent
