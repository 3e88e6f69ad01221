#include "agent/collect/sources/live_source.h"

namespace pmuagent {

WindowCounts LiveSource::EndWindow() {
  const uint64_t end_ns = stopped_ns_ != 0 ? stopped_ns_ : MonotonicNs();
  // Windows meet exactly, unless the wall clock has been set.
  const uint64_t offset_ns = ReadClockNs(CLOCK_REALTIME) - MonotonicNs();
  if (std::abs(static_cast<int64_t>(offset_ns - wall_offset_ns_)) >
      static_cast<int64_t>(100 * kNsPerMs))
    wall_offset_ns_ = offset_ns;
  const uint64_t start_ns = std::exchange(window_start_ns_, end_ns);
  return {.run = {.start_ns = start_ns + wall_offset_ns_,
                  .end_ns = end_ns + wall_offset_ns_,
                  .duration_ns = end_ns - start_ns,
                  .events = accepted_.events,
                  .hosts = {description_},
                  .warnings = accepted_.warnings},
          .end_ns = stopped_ns_ != 0 ? UINT64_MAX : end_ns};
}

}  // namespace pmuagent
