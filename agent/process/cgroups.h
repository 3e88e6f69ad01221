#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "agent/base/fd.h"
#include "agent/base/status.h"

namespace pmuagent {

// The cgroup v2 hierarchy.
class Cgroups {
 public:
  // Finds its mount in the text of /proc/self/mounts.
  explicit Cgroups(StringView mounts);

  // Takes a folder of the mount, or a path from its root as /proc/PID/cgroup shows it.
  absl::StatusOr<Fd> Open(const std::string& path) const;

  // The path from the root; `[cgroup ID]` for one that was removed before we knew its name.
  const std::string& PathOf(uint64_t id);

  void OnCreate(uint64_t id, std::string path) { paths_[id] = std::move(path); }

  // Learns the paths of the cgroups that exist now.
  void Scan();

  // Between windows: forgets cgroups that have gone, once there may be many.
  void ForgetRemoved();

 private:
  std::string mount_;
  std::map<uint64_t, std::string> paths_;
  std::map<uint64_t, std::string> earlier_paths_;  // For samples that were already on their way.
  size_t scanned_ = 0;
};

}  // namespace pmuagent
