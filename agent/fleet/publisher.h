// Takes each named window of the daemon. The symbolizer's thread calls Publish, and the main thread
// calls the rest.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "agent/fleet/metrics.h"
#include "agent/fleet/pusher.h"
#include "agent/fleet/status_server.h"

namespace pmuagent {

// All that happens to a closed window: its labels, the spool, the metrics and the push.
class Publisher {
 public:
  // `settings` must outlive it.
  static absl::StatusOr<std::unique_ptr<Publisher>> Start(const FleetSettings& settings,
                                                          std::unique_ptr<Spool> spool,
                                                          const std::vector<Event>& events);

  void Publish(Profile window);
  void PackOldWindows();
  // Call it after the last window. It fails if the spool did not take them all.
  absl::Status Finish();

  // /healthz fails if this is not called for a minute.
  void NoteAlive() { alive_ns_ = MonotonicNs(); }
  void NoteOverhead(const Overhead& overhead) { metrics_.SetOverhead(overhead); }
  void NotePostponedWindow() { metrics_.CountPostponedWindow(); }

 private:
  Publisher(const FleetSettings& settings, std::unique_ptr<Spool> spool,
            const std::vector<Event>& events)
      : settings_(settings),
        spool_(std::move(spool)),
        metrics_(settings, events),
        labeller_(settings),
        series_(settings.most_series) {}
  void Label(Profile& window);

  const FleetSettings& settings_;
  const std::unique_ptr<Spool> spool_;
  Metrics metrics_;
  WorkloadLabeller labeller_;
  SeriesLimit series_;
  uint64_t failed_writes_in_a_row_ = 0;
  uint64_t failed_packs_ = 0;
  uint64_t logged_removed_unsent_ = 0;
  std::atomic<uint64_t> alive_ns_ = MonotonicNs();
  std::unique_ptr<StatusServer> server_;
  std::optional<Pusher> pusher_;
};

}  // namespace pmuagent
