// Speaks HTTP to Pyroscope. Only the pusher's thread uses a client.
#pragma once

#include <functional>
#include <memory>
#include <string>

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
  // CheckPushSettings must have accepted the settings. A transfer ends within a second of
  // `must_stop` being true.
  PushClient(const PushSettings& settings, std::function<bool()> must_stop);

  PushReply Post(const std::string& body);

 private:
  const PushSettings settings_;
  std::function<bool()> must_stop_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

}  // namespace pmuagent
