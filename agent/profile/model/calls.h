// The result of `pmuagent trace`: histograms of each function's calls.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "agent/profile/model/columns.h"

namespace pmuagent {

// Those that reports give, by name.
inline constexpr std::pair<const char*, double> kPercentiles[] = {
    {"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p99.9", 0.999}, {"p100", 1}};

// How one quantity is spread over a function's calls.
class Distribution {
 public:
  struct Bucket {
    uint64_t low = 0;
    uint64_t high = 0;  // The first value that is not in it.
    uint64_t count = 0;
    uint64_t sum = 0;
    Columns members;  // For latencies: what these calls gained of each event, and in how many.

    double Mean() const { return static_cast<double>(sum) / static_cast<double>(count); }
    // Nothing if the counts of none of these calls are known.
    std::optional<double> MeanOf(EvselId member) const;
  };

  // A narrow bucket, which must lie within one doubling. They come in rising order.
  void Add(Bucket bucket) { buckets_.push_back(std::move(bucket)); }

  uint64_t count() const;
  double Mean() const;
  // The mean of the narrow bucket that holds that share of the calls below it.
  double Percentile(double share) const;

  // One for each doubling that has a call, and one for 0.
  std::vector<Bucket> ByDoubling() const;

 private:
  std::vector<Bucket> buckets_;
};

struct TracedFunction {
  std::string name;
  std::string binary;
  uint64_t unfinished = 0;  // Entered, and not seen to return.
  uint64_t too_deep = 0;
  uint64_t without_room = 0;
  uint64_t without_counts = 0;  // Of those with a latency: a context switch in them was missed.
  Distribution latency;
  std::map<EvselId, Distribution> events;

  // The descriptions of those events, in the profile's order.
  std::vector<const Event*> EventsIn(const Profile& profile) const;
};

}  // namespace pmuagent
