// Translates between the ids and the paths of cgroups. Once a recording runs, only the unwinder's
// thread changes it.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "agent/base/fd.h"
#include "agent/base/status.h"

namespace pmuagent {

class Cgroups {
 public:
  Cgroups();

  // Takes a folder of the mount, or a path from its root as /proc/PID/cgroup shows it.
  absl::StatusOr<Fd> Open(const std::string& path, int flags) const;
  absl::StatusOr<uint64_t> IdOf(const std::string& path) const;

  // Whether perf's records and samples have the ids of another hierarchy than ours.
  bool perf_events_are_of_v1() const { return records_are_of_v1_; }

  // The path from the root; `[cgroup ID]` for one that was removed before we knew its name.
  const std::string& PathOf(uint64_t id);

  // In a cgroup namespace the mount shows only a part of the hierarchy.
  bool met_one_outside_the_mount() const;

  // From a side-band record.
  void OnCreate(uint64_t id, std::string path);

  // Learns the paths of the cgroups that exist now.
  void Scan();

  // Between windows: forgets cgroups that have gone, once there may be many.
  void ForgetRemoved();

 private:
  std::string mount_;
  std::map<uint64_t, std::string> paths_;
  std::map<uint64_t, std::string> earlier_paths_;  // For samples that were already on their way.
  size_t scanned_ = 0;
  bool records_are_of_v1_ = false;  // They come from the hierarchy that has `perf_event`.
  bool may_scan_again_ = true;      // Once in each window, for an id that no record has named.
  bool met_unknown_ = false;
};

}  // namespace pmuagent
