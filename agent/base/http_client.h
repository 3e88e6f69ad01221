// Makes HTTP requests with libcurl, over connections that it keeps. One thread uses a client.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/status.h"

namespace pmuagent {

struct HttpRequest {
  std::string url;
  std::vector<std::string> headers;  // Each is `Name: value`.
  std::optional<StringView> body;    // With one it is a POST.
  std::string ca_file;               // Without one, the system's certificates are trusted.
  long timeout_s = 15;               // For the whole transfer; 0 for none, unless it stalls.
  bool is_download = false;          // It follows redirects, and may name a local file.
  uint64_t most_reply_bytes = 64 << 10;
  int reply_fd = -1;  // The reply's body goes here, if it is valid.
};

struct HttpReply {
  long status = 0;
  uint64_t retry_after_s = 0;
  std::string content_type;
  std::string body;
  bool is_cut = false;  // The body was longer than allowed, and the rest was not read.
};

class HttpClient {
 public:
  // `option` is the one that needs a client. This comes before any other call.
  static absl::Status CheckAvailable(StringView option);
  static bool IsHttpUrl(const std::string& url);
  // For a part of a URL.
  static std::string Escape(StringView text);

  // A transfer ends within a tenth of a second of `must_stop` being true.
  explicit HttpClient(std::function<bool()> must_stop = nullptr);

  // It fails only if no answer came. The status is kUnavailable if nothing was sent either.
  absl::StatusOr<HttpReply> Send(const HttpRequest& request);

 private:
  int Perform(void* transfer);

  std::function<bool()> must_stop_;
  std::shared_ptr<void> connections_;
};

}  // namespace pmuagent
