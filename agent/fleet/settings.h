// The daemon's settings for its spool, its pushes and its labels. They do not change once it runs,
// so any thread may read them.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "agent/base/clock.h"

namespace pmuagent {

using LabelSet = std::map<std::string, std::string>;

struct SpoolSettings {
  std::string folder = "/var/lib/pmuagent";
  uint64_t most_bytes = 512 << 20;
  uint64_t most_age_ns = kNsPerSecond * 3600 * 24 * 7;
  uint64_t pack_after_ns = kNsPerSecond * 60 * 15;
};

struct PushSettings {
  std::string url;  // Of the server; empty if nothing is pushed.
  std::string tenant;
  std::string user;  // With one, the token is its password.
  std::string token_file;
  std::string ca_file;
};

struct FleetSettings {
  uint64_t interval_ns = 60 * kNsPerSecond;
  double most_overhead = 0.01;
  SpoolSettings spool;
  PushSettings push;
  std::string listen;  // ADDR:PORT, or empty.
  LabelSet labels;     // With `host`.
  std::string kubelet_logs = "/var/log";
  uint32_t most_series = 200;
};

}  // namespace pmuagent
