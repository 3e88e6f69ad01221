#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "agent/fleet/series_limit.h"
#include "agent/fleet/spool.h"
#include "agent/fleet/workload_labels.h"
#include "agent/profile/profile.h"

namespace prometheus {
class Registry;
}

namespace pmuagent {

// What the daemon tells Prometheus; docs/metrics.md lists it. Any thread may call it.
class Metrics {
 public:
  Metrics(const FleetSettings& settings, const std::vector<Event>& events);
  ~Metrics();

  void AddWindow(const Profile& window, const WorkloadLabeller& labeller);
  void SetOverhead(uint64_t bpf_ns, uint32_t slowdown);

  void CountPushedWindow(const char* result);
  void CountPushedBytes(size_t bytes);
  void CountPushFailure();

  // In the text format.
  std::string Scrape(const Spool::Usage& spool);

 private:
  struct Families;

  void AddHeldBack();
  void AddBooks(const Event& event);
  void AddCgroups(const Profile& window, const WorkloadLabeller& labeller);

  std::mutex mutex_;
  std::unique_ptr<prometheus::Registry> registry_;
  std::unique_ptr<Families> families_;
  SeriesLimit cgroups_;
  const bool pushes_;
};

}  // namespace pmuagent
