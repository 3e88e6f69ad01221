// How counts are scaled up for the time in which their counter was not running. The collecting
// thread works the factors out as a window closes, and the symbolizer applies them.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>

#include "agent/plan/events/evsel.h"

namespace pmuagent {

inline uint64_t ScaleUp(uint64_t count, double factor) {
  return factor == 1 ? count : std::llround(static_cast<double>(count) * factor);
}

class Scaling {
 public:
  void Set(uint32_t cpu, EvselId evsel, double factor) { factors_[{cpu, evsel}] = factor; }

  uint64_t Apply(uint64_t count, uint32_t cpu, EvselId evsel) const {
    const auto factor = factors_.find({cpu, evsel});
    return factor == factors_.end() ? count : ScaleUp(count, factor->second);
  }

 private:
  std::map<std::pair<uint32_t, EvselId>, double> factors_;  // Those of 1 are left out.
};

}  // namespace pmuagent
