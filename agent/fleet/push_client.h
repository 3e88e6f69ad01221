// Speaks HTTP to Pyroscope. Only the pusher's thread uses a client.
#pragma once

#include <functional>
#include <string>

#include "agent/base/http_client.h"
#include "agent/base/status.h"
#include "agent/fleet/settings.h"

namespace pmuagent {

// What can be known without the server: the URL's form, and that the files can be read.
absl::Status CheckPushSettings(const PushSettings& settings);

struct PushReply {
  enum Outcome { kTaken, kTryAgain, kRefused };

  Outcome outcome = kTryAgain;
  uint64_t retry_after_ns = 0;
  std::string cause;  // Holds no secret.
};

// Posts to Pyroscope over one connection that it keeps. It follows no redirect.
class PushClient {
 public:
  // CheckPushSettings must have accepted the settings. A transfer ends as soon as `must_stop` is
  // true.
  PushClient(PushSettings settings, std::function<bool()> must_stop)
      : settings_(std::move(settings)), http_(std::move(must_stop)) {}

  PushReply Post(const std::string& body);

 private:
  const PushSettings settings_;
  HttpClient http_;
};

}  // namespace pmuagent
