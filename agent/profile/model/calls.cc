#include "agent/profile/model/calls.h"

#include <bit>

namespace pmuagent {

std::optional<double> Distribution::Bucket::MeanOf(EvselId member) const {
  const Weight known = members[member];
  if (known.samples == 0) return std::nullopt;
  return static_cast<double>(known.value) / static_cast<double>(known.samples);
}

std::vector<const Event*> TracedFunction::EventsIn(const Profile& profile) const {
  std::vector<const Event*> described;
  for (const Event& event : profile.events) {
    if (events.contains(event.id)) described.push_back(&event);
  }
  return described;
}

uint64_t Distribution::count() const {
  uint64_t count = 0;
  for (const Bucket& bucket : buckets_) count += bucket.count;
  return count;
}

double Distribution::Mean() const {
  double sum = 0;
  for (const Bucket& bucket : buckets_) sum += static_cast<double>(bucket.sum);
  return buckets_.empty() ? 0 : sum / static_cast<double>(count());
}

double Distribution::Percentile(double share) const {
  const double rank = share * static_cast<double>(count());
  uint64_t seen = 0;
  for (const Bucket& bucket : buckets_) {
    seen += bucket.count;
    if (static_cast<double>(seen) >= rank) return bucket.Mean();
  }
  return 0;
}

std::vector<Distribution::Bucket> Distribution::ByDoubling() const {
  std::vector<Bucket> wide;
  for (const Bucket& bucket : buckets_) {
    const uint64_t low = std::bit_floor(bucket.low);
    if (wide.empty() || wide.back().low != low) wide.push_back({low, low == 0 ? 1 : 2 * low});
    wide.back().count += bucket.count;
    wide.back().sum += bucket.sum;
    wide.back().members.Add(bucket.members);
  }
  return wide;
}

}  // namespace pmuagent
