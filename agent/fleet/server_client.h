// Makes requests to a server with its credentials, and sorts the answers by what to do next. One
// thread uses a client.
#pragma once

#include <functional>
#include <string>

#include "agent/base/http_client.h"
#include "agent/fleet/settings.h"

namespace pmuagent {

// What can be known without the server: the URL's form, and that the files can be read. `option` is
// the one that gave the URL.
absl::Status CheckServerSettings(StringView option, const ServerSettings& settings);

struct ServerReply {
  enum Outcome { kTaken, kTryAgain, kMisconfigured, kRefused };

  Outcome outcome = kTryAgain;
  long status = 0;  // 0 if no answer came.
  bool has_connected = true;
  uint64_t retry_after_ns = 0;
  std::string body;
  std::string cause;  // Holds no secret.

  // A wrong token or URL is not the data's fault, and the operator may yet mend it.
  bool must_be_repeated() const { return outcome == kTryAgain || outcome == kMisconfigured; }
};

// It follows no redirect.
class ServerClient {
 public:
  // CheckServerSettings must have accepted the settings.
  explicit ServerClient(ServerSettings settings, std::function<bool()> must_stop = nullptr)
      : settings_(std::move(settings)), http_(std::move(must_stop)) {}

  // `path` follows the server's URL, and takes the place of the request's.
  ServerReply Send(StringView path, HttpRequest request);

 private:
  const ServerSettings settings_;
  HttpClient http_;
};

}  // namespace pmuagent
