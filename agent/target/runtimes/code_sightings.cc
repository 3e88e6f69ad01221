#include "agent/target/runtimes/code_sightings.h"

#include "agent/base/clock.h"

namespace pmuagent {
namespace {

// Ids are hashes, so an id with this bit flipped is as unlikely to be taken as any other.
constexpr uint64_t kSeenOnlyAfterwards = 1ULL << PA_POSITION_BITS;
// Descriptions of ordinary code fill their own budget long before this.
constexpr size_t kMostSightings = 450'000;
constexpr size_t kMostKeptBetweenWindows = 1 << 17;

}  // namespace

pa_code_notice CodeSightings::Add(pa_code_notice notice, uint64_t now_ns) {
  // Every JIT reuses the memory of code that stopped running long ago, and no sample is in that.
  constexpr uint64_t kRecentNs = 250 * kNsPerMs;
  if (sightings_.size() >= kMostSightings && !sightings_.contains(notice.id)) return notice;
  const Place place{notice.image, notice.code.type, notice.code.address};
  const uint64_t old_id = std::exchange(places_[place], notice.id);
  const auto [sighting, is_new] = sightings_.try_emplace(notice.id, Sighting{place});
  sighting->second.last_ns = now_ns;
  if (sighting->second.function == 0) sighting->second.function = notice.code.function;
  notice.code.function = sighting->second.function;
  if (old_id == notice.id) return notice;
  sighting->second.since_ns = now_ns;
  ++turnover_[notice.image].arrivals;
  if (old_id != 0 && now_ns - sightings_.at(old_id).last_ns < kRecentNs)
    changes_.push_back({old_id, notice.id, !is_new});
  return notice;
}

void CodeSightings::FindReplacedFunctions(const DescribedCode& described) {
  for (const Change& change : std::exchange(changes_, {})) {
    const CodeName old_name = described.NameOf(change.old_id).name;
    const CodeName new_name = described.NameOf(change.new_id).name;
    if (old_name.empty() || new_name.empty() || old_name[0].function == new_name[0].function)
      continue;
    Sighting& sighting = sightings_.at(change.new_id);
    sighting.is_successor = true;
    ++turnover_[sighting.place.image].successors;
    if (change.is_return) shared_places_.insert(sighting.place);
  }
}

uint64_t CodeSightings::FrameToRecord(uint64_t frame, uint64_t sampled_ns) const {
  const auto sighting = sightings_.find(frame & PA_CODE_ID_MASK);
  if (sighting == sightings_.end())
    return sightings_.size() >= kMostSightings ? frame & ~PA_CODE_ID_MASK : frame;
  return sighting->second.since_ns > sampled_ns ? frame ^ kSeenOnlyAfterwards : frame;
}

// A JIT that is warming up has a few successors among thousands of new functions, and the others
// deserve their names.
bool CodeSightings::KeepsReplacingCode(uint64_t image) const {
  constexpr uint64_t kMostArrivalsPerSuccessor = 100;
  const auto found = turnover_.find(image);
  return found != turnover_.end() &&
         found->second.successors * kMostArrivalsPerSuccessor > found->second.arrivals;
}

// A class that is loaded again at the same address has the same ids, so it may have been away
// between two sightings. Its methods lie together, and those that often run show this for all of
// them.
bool CodeSightings::MayComeAndGo(const Place& place) const {
  constexpr uint64_t kReachBytes = 2048;
  const uint64_t lowest = place.address - std::min(place.address, kReachBytes);
  const auto nearest = shared_places_.lower_bound({place.image, place.type, lowest});
  return nearest != shared_places_.end() &&
         *nearest <= Place{place.image, place.type, place.address + kReachBytes} &&
         KeepsReplacingCode(place.image);
}

uint64_t CodeSightings::FrameToName(uint64_t recorded) const {
  const uint64_t nameless = recorded & ~PA_CODE_ID_MASK;
  if (const auto own = sightings_.find(recorded & PA_CODE_ID_MASK); own != sightings_.end())
    return MayComeAndGo(own->second.place) ? nameless : recorded;
  const uint64_t frame = recorded ^ kSeenOnlyAfterwards;
  const auto later = sightings_.find(frame & PA_CODE_ID_MASK);
  if (later == sightings_.end()) return recorded;
  return later->second.is_successor || KeepsReplacingCode(later->second.place.image) ? nameless
                                                                                     : frame;
}

// The frames of an open window need their sightings to be named, so none is dropped before this.
void CodeSightings::EndWindow() {
  turnover_.clear();
  if (sightings_.size() >= kMostKeptBetweenWindows) *this = {};
}

}  // namespace pmuagent
