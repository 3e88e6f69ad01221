// The daemon's settings for its spool, its pushes and its labels. A reload replaces them only
// while no other thread reads them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/base/clock.h"
#include "agent/profile/view/label_selector.h"

namespace pmuagent {

struct SpoolSettings {
  std::string folder = "/var/lib/pmuagent";
  uint64_t most_bytes = 512 << 20;
  uint64_t most_age_ns = kNsPerSecond * 3600 * 24 * 7;
  uint64_t pack_after_ns = kNsPerSecond * 60 * 15;
};

struct ServerSettings {
  std::string url;  // Empty if there is no such server.
  std::string tenant;
  std::string user;  // With one, the token is its password.
  std::string token_file;
  std::string ca_file;
};

struct FleetSettings {
  uint64_t interval_ns = 60 * kNsPerSecond;
  double most_overhead = 0.01;
  SpoolSettings spool;
  ServerSettings pyroscope;
  ServerSettings otlp;
  ServerSettings pods;  // It lists this node's pods.
  std::vector<std::string> pod_labels;
  std::string host_root;  // The container runtimes' files are below it.
  uint64_t debuginfod_bytes = 1 << 30;
  std::string version;  // The agent's.
  std::string listen;   // ADDR:PORT, or empty.
  LabelSet labels;      // With `host`.
  std::string kubelet_logs = "/var/log";
  uint32_t most_series = 200;

  bool pushes() const { return !pyroscope.url.empty() || !otlp.url.empty(); }
};

}  // namespace pmuagent
