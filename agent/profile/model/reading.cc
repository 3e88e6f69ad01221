#include "agent/profile/model/reading.h"

#include <unistd.h>

#include "agent/base/gzip.h"

namespace pmuagent {

size_t MostBytesOfPprof() {
  return std::max<size_t>(kMaxFileBytes, sysconf(_SC_PHYS_PAGES) / 4 * sysconf(_SC_PAGESIZE));
}

// Our pprof files begin with a sample type: field 1, its length, and then that message's field 1.
absl::StatusOr<std::string> UnpackProfile(StringView gzipped) {
  return Gunzip(gzipped, [](StringView start) {
    return start.size() > 2 && start[0] == '\x0a' && start[2] == '\x08' ? MostBytesOfPprof()
                                                                        : kMaxFileBytes;
  });
}

Event ForeignEvent(EvselId id, const std::string& name, std::string unit) {
  return {.id = id,
          .group = id,
          .origin = id,
          .name = name,
          .requested = name,
          .unit = std::move(unit),
          .has_stacks = true,
          .has_books = false,
          .coverage = 1};
}

absl::Status TotalForeignEvents(Profile& profile) {
  std::vector<__uint128_t> sums(profile.events.size());
  for (const Sample& sample : profile.samples) {
    sums[sample.evsel] += sample.weight.value;
    profile.events[sample.evsel].samples += sample.weight.samples;
  }
  for (Event& event : profile.events) {
    if (sums[event.id] + event.scaled_lost > INT64_MAX)
      return UsageError("its total of ", event.name, " passes 2^63");
    event.books.attributed = static_cast<uint64_t>(sums[event.id]);
    event.books.lost = event.scaled_lost;
    event.scaled_total = event.books.total = event.books.attributed + event.books.lost;
    event.duration_ns = profile.duration_ns;
  }
  return absl::OkStatus();
}

}  // namespace pmuagent
