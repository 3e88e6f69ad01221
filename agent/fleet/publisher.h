// Takes each named window of the daemon. The symbolizer's thread calls Publish and PackOldWindows,
// and the main thread calls the rest.
#pragma once

#include <atomic>
#include <list>
#include <memory>

#include "agent/fleet/metrics.h"
#include "agent/fleet/pusher.h"
#include "agent/fleet/status_server.h"

namespace pmuagent {

// All that happens to a closed window: its labels, the spool, the metrics and the push.
class Publisher {
 public:
  static absl::StatusOr<std::unique_ptr<Publisher>> Start(const FleetSettings& settings,
                                                          std::unique_ptr<Spool> spool);

  // Serves the status at that address from now on, or nowhere if it is empty. If it fails, the
  // old address stays.
  absl::Status Listen(const std::string& address);
  // No window may be on its way, and the spool's folder is the same.
  void Reconfigure(const FleetSettings& settings);

  ~Publisher() { StopPushers(0); }

  void Publish(Profile window);
  void PackOldWindows();
  // Call it after the last window. It fails if the spool did not take them all.
  absl::Status Finish();

  // Empty unless a server turns our requests away. Any thread may call it.
  std::string configuration_error() const;

  // /healthz fails if this is not called for a minute.
  void NoteAlive() { alive_ns_ = MonotonicNs(); }
  void NoteOverhead(const Overhead& overhead) { metrics_.SetOverhead(overhead); }
  void NotePostponedWindow() { metrics_.CountPostponedWindow(); }
  void NoteReload(bool has_succeeded) { metrics_.SetReloadSucceeded(has_succeeded); }
  void DescribeRecording(const std::vector<Event>& events, bool uses_bpf) {
    metrics_.DescribeRecording(events, settings_.version, uses_bpf);
  }

 private:
  explicit Publisher(std::unique_ptr<Spool> spool) : spool_(std::move(spool)) {}
  void Label(Profile& window);
  void StopPushers(uint64_t deadline_ns);
  absl::Status StartServer(const std::string& address);

  FleetSettings settings_;
  const std::unique_ptr<Spool> spool_;
  Metrics metrics_;
  WorkloadLabeller labeller_{settings_};
  SeriesLimit series_{0};
  uint64_t failed_writes_in_a_row_ = 0;
  uint64_t failed_packs_ = 0;
  uint64_t windows_over_series_ = 0;
  std::atomic<uint64_t> alive_ns_ = MonotonicNs();
  mutable std::mutex pushers_mutex_;  // For changes of the list, which the server's thread reads.
  std::mutex pyroscope_turn_;
  std::mutex otlp_turn_;
  std::list<Pusher> pushers_;
  std::string address_;
  std::unique_ptr<StatusServer> server_;
};

}  // namespace pmuagent
