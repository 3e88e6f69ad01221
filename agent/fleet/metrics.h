// The daemon's metrics for Prometheus, which docs/fleet.md lists. Any thread may call it.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "agent/fleet/series_limit.h"
#include "agent/fleet/spool.h"
#include "agent/fleet/workload_labels.h"
#include "agent/profile/model/profile.h"

namespace prometheus {
class Registry;
}

namespace pmuagent {

struct Overhead {
  uint64_t bpf_ns = 0;
  uint64_t parsers_ns = 0;  // The CPU time of the sandbox's processes.
  uint32_t slowdown = 1;
};

class Metrics {
 public:
  Metrics();
  ~Metrics();

  void Configure(const FleetSettings& settings);
  void DescribeRecording(const std::vector<Event>& events, const std::string& version,
                         bool uses_bpf);
  void SetReloadSucceeded(bool has_succeeded);

  void AddWindow(const Profile& window, WorkloadLabeller& labeller);
  void SetOverhead(const Overhead& overhead);
  void CountPostponedWindow();

  void CountPushedWindow(const char* result);
  void CountPushedBytes(size_t bytes);
  void CountPushFailure();
  void CountOverflowedSeries();
  void CountPossibleDuplicate();
  void SetPushMisconfigured(const char* destination, bool is_so);

  // In the text format.
  std::string Scrape(const Spool::Usage& spool);

 private:
  struct Families;

  void AddHeldBack();
  void AddBooks(const Event& event);
  void AddCgroups(const Profile& window, WorkloadLabeller& labeller);

  std::mutex mutex_;
  std::unique_ptr<prometheus::Registry> registry_;
  std::unique_ptr<Families> families_;
  SeriesLimit cgroups_{0};
  bool pushes_ = false;
  std::atomic<uint64_t> parsers_ns_ = 0;
};

}  // namespace pmuagent
