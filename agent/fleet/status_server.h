// The HTTP server of --listen. Publisher starts it.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "agent/base/fd.h"
#include "agent/base/status.h"

struct event_base;
struct evhttp;

namespace pmuagent {

// `9464` and `localhost:9464` become `127.0.0.1:9464`, and `:9464` becomes `0.0.0.0:9464`.
absl::StatusOr<std::string> ParseListenAddress(StringView text);

// Serves /metrics and /healthz, and nothing else, on one thread that waits for no client.
class StatusServer {
 public:
  struct Pages {
    std::function<std::string()> metrics;
    std::function<bool()> is_healthy;
    std::function<std::string()> problem;  // One that leaves the daemon healthy, or empty.
  };

  static absl::StatusOr<std::unique_ptr<StatusServer>> Start(const std::string& address,
                                                             Pages pages);
  StatusServer(const StatusServer&) = delete;
  StatusServer& operator=(const StatusServer&) = delete;
  ~StatusServer();

 private:
  explicit StatusServer(Pages pages) : pages_(std::move(pages)) {}

  Pages pages_;
  std::shared_ptr<event_base> loop_;
  std::shared_ptr<evhttp> http_;
  Fd stop_;
  std::thread thread_;
};

}  // namespace pmuagent
