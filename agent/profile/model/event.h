// One event of a profile: what it is, and where its counts went.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <tuple>

#include "agent/plan/events/evsel.h"

namespace pmuagent {

// Where all of an event's counts went, before they are scaled up. `total` is what the counters
// read. The other entries are measured separately, so that their sum is a check.
struct Books {
  uint64_t total = 0;
  uint64_t attributed = 0;
  uint64_t idle = 0;
  uint64_t filtered = 0;
  uint64_t lost = 0;
  int64_t unsampled = 0;  // In a window, the change since the last one. It may be negative.
  uint64_t dropped = 0;   // The part of `unsampled` whose overflows the kernel did not show us.

  bool Balance() const { return total == attributed + idle + filtered + lost + unsampled; }

  Books operator-() const {
    return {-total, -attributed, -idle, -filtered, -lost, -unsampled, -dropped};
  }

  Books& operator+=(const Books& other) {
    total += other.total;
    attributed += other.attributed;
    idle += other.idle;
    filtered += other.filtered;
    lost += other.lost;
    dropped += other.dropped;
    unsampled = static_cast<int64_t>(static_cast<uint64_t>(unsampled) + other.unsampled);
    return *this;
  }
};

enum class EventStatus { kOk, kSubstituted, kUnsupported, kNotCounted };
inline constexpr std::array<StringView, 4> kStatusNames = {"ok", "substituted", "unsupported",
                                                           "not-counted"};

inline constexpr char kWhySkewed[] = "the kernel stopped it for overflowing too often";

struct Event {
  EvselId id = 0;
  uint32_t group = 0;
  uint32_t origin = 0;  // As in Evsel.
  std::string name;
  std::string requested;
  std::string pmu;
  std::string cpus;
  std::string unit;
  double scale = 1;  // From a count to the unit.
  Meaning meaning = Meaning::kOther;
  EventStatus status = EventStatus::kOk;
  std::string reason;       // Why it did not count.
  std::string description;  // What a generic event counts on this CPU.
  bool has_stacks = false;
  bool read_by_leader = false;
  bool has_books = true;  // Another tool's event has only its stacks.
  bool has_exact = false;
  bool total_is_targets = false;  // Its counters counted the target's threads and no others.
  bool excludes_guests = false;
  bool for_metrics = false;  // Only a metric has asked for it.
  int precise_ip = 0;
  // A metric's clock, which was not opened since this stand-in counts the same. It is not stored.
  std::optional<EvselId> serves_for;

  uint32_t counted_in = 0;   // Equal for the events that the same merged profiles counted.
  uint64_t duration_ns = 0;  // Of those merged profiles that counted it; 0 if it is not known.
  uint64_t samples = 0;
  uint64_t throttles = 0;
  uint64_t stopped_ns = 0;  // By those throttles, on all CPUs together.
  uint64_t in_doubt = 0;    // How far off they may have left the scaled total.
  double coverage = 0;
  Books books;
  uint64_t scaled_total = 0;  // Scaled up per CPU, as the values are.
  uint64_t scaled_lost = 0;
  std::optional<uint64_t> scaled_attributed;  // Only from `stat`, which has no stacks to add up.
  uint64_t lost_samples = 0;  // In perf.data, which does not say what they stood for.

  bool Counted() const { return status == EventStatus::kOk || status == EventStatus::kSubstituted; }
  // Its PMU is that of a kind of core which was not in use, so its true count is 0.
  bool HasNoCpus() const { return status == EventStatus::kNotCounted && cpus.empty(); }
  // Whether throttles have left its total, and every ratio with it, unfit to be shown.
  bool IsSkewed() const { return in_doubt > scaled_total / 32; }
  // What the target is known to have counted beyond its samples, as a share of those. Each of its
  // threads leaves the rest of a period, so this differs between events.
  double ShareBeyondSamples() const {
    if (!total_is_targets || books.filtered != 0 || books.unsampled <= 0) return 0;
    return static_cast<double>(books.unsampled) /
           static_cast<double>(std::max<uint64_t>(books.attributed + books.lost, 1));
  }
  bool IsColumn() const { return Counted() && has_stacks; }
  // Events of different profiles are the same if this is.
  auto Identity() const { return std::tuple(name, unit, scale); }
};

}  // namespace pmuagent
