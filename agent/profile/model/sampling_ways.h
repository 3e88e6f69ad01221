// Says how often a run's events were sampled, for a report's first line.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"

namespace pmuagent {

inline constexpr char kSampledInSeveralWays[] = "sampled in several ways";

class SamplingWays {
 public:
  // A period replaces the frequency unless it is 0.
  void Add(uint64_t frequency, uint64_t period) {
    ways_.insert(period != 0 ? absl::StrCat("sampled every ", period, " events")
                             : absl::StrCat("sampled at ", frequency, " Hz"));
  }

  std::string Describe() const {
    if (ways_.empty()) return "";
    return ways_.size() == 1 ? *ways_.begin() : kSampledInSeveralWays;
  }

 private:
  std::set<std::string> ways_;
};

}  // namespace pmuagent
