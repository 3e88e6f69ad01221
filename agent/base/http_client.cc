#include "agent/base/http_client.h"

#include <curl/curl.h>
#include <unistd.h>

#include <algorithm>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/match.h>

#include "agent/base/files.h"
#include "agent/base/lazy_library.h"

namespace pmuagent {
namespace {

// Loaded on request, because it brings thirty more libraries with it.
void* CurlLibrary() {
  static void* const library = LoadLibrary("libcurl.so.4");
  return library;
}

#define LIBCURL(function) FUNCTION_IN(CurlLibrary(), function)

struct Receiver {
  const HttpRequest& request;
  HttpReply reply;
  uint64_t bytes = 0;
};

size_t Receive(char* data, size_t /*one*/, size_t bytes, void* context) {
  auto& [request, reply, received] = *static_cast<Receiver*>(context);
  const StringView allowed(data, std::min<uint64_t>(bytes, request.most_reply_bytes - received));
  received += allowed.size();
  reply.is_cut = allowed.size() < bytes;
  if (request.reply_fd >= 0) return WriteAll(request.reply_fd, allowed) ? allowed.size() : 0;
  absl::StrAppend(&reply.body, allowed);
  return allowed.size();
}

// The static file runs on any distribution, and each keeps its certificates somewhere else.
const char* CertificatesOfSystem() {
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (access(path, R_OK) == 0) return path;
  }
  return nullptr;
}

void Configure(CURL* transfer, const HttpRequest& request) {
  constexpr long kLongestStallS = 90;
  const auto set = [&](CURLoption option, auto value) {
    LIBCURL(curl_easy_setopt)(transfer, option, value);
  };
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_PROTOCOLS_STR, request.is_download ? "http,https,file" : "http,https");
  set(CURLOPT_FOLLOWLOCATION, long{request.is_download});
  set(CURLOPT_MAXREDIRS, 8L);
  set(CURLOPT_USERAGENT, "pmuagent");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TIMEOUT, request.timeout_s);
  set(CURLOPT_CONNECTTIMEOUT, kLongestStallS);
  set(CURLOPT_LOW_SPEED_TIME, kLongestStallS);
  set(CURLOPT_LOW_SPEED_LIMIT, 1024L);
  set(CURLOPT_QUICK_EXIT, 1L);  // Or a stop would wait for a slow name server.
  set(CURLOPT_CAINFO, request.ca_file.empty() ? CertificatesOfSystem() : request.ca_file.c_str());
  if (!request.ca_file.empty()) set(CURLOPT_CAPATH, nullptr);
  if (!request.body) return;
  set(CURLOPT_POSTFIELDS, request.body->empty() ? "" : request.body->data());
  set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body->size()));
}

}  // namespace

absl::Status HttpClient::CheckAvailable(StringView option) {
  if (CurlLibrary() != nullptr) return absl::OkStatus();
  return UsageError(option, " needs libcurl.so.4; install it");
}

bool HttpClient::IsHttpUrl(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(LIBCURL(curl_url)(),
                                                                   LIBCURL(curl_url_cleanup));
  return (absl::StartsWithIgnoreCase(url, "http://") ||
          absl::StartsWithIgnoreCase(url, "https://")) &&
         LIBCURL(curl_url_set)(parsed.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK;
}

std::string HttpClient::Escape(StringView text) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      LIBCURL(curl_easy_escape)(nullptr, text.data(), static_cast<int>(text.size())),
      LIBCURL(curl_free));
  return escaped.get();
}

HttpClient::HttpClient(std::function<bool()> must_stop) : must_stop_(std::move(must_stop)) {
  static const CURLcode started = LIBCURL(curl_global_init)(CURL_GLOBAL_DEFAULT);
  if (started == CURLE_OK)
    connections_.reset(LIBCURL(curl_multi_init)(), LIBCURL(curl_multi_cleanup));
}

// Returns a CURLcode.
int HttpClient::Perform(void* transfer) {
  constexpr int kLookMs = 50;
  CURLM* multi = connections_.get();
  if (LIBCURL(curl_multi_add_handle)(multi, transfer) != CURLM_OK) return CURLE_FAILED_INIT;
  const absl::Cleanup remove = [&] { LIBCURL(curl_multi_remove_handle)(multi, transfer); };
  int count = 0;
  while (LIBCURL(curl_multi_perform)(multi, &count) == CURLM_OK && count != 0) {
    if (must_stop_ && must_stop_()) return CURLE_OPERATION_TIMEDOUT;
    LIBCURL(curl_multi_poll)(multi, nullptr, 0, kLookMs, nullptr);
  }
  const CURLMsg* message = LIBCURL(curl_multi_info_read)(multi, &count);
  return message != nullptr ? message->data.result : CURLE_FAILED_INIT;
}

absl::StatusOr<HttpReply> HttpClient::Send(const HttpRequest& request) {
  curl_slist* headers = LIBCURL(curl_slist_append)(nullptr, "Expect:");
  for (const std::string& line : request.headers)
    headers = LIBCURL(curl_slist_append)(headers, line.c_str());
  CURL* transfer = LIBCURL(curl_easy_init)();
  const absl::Cleanup free = [&] {
    LIBCURL(curl_easy_cleanup)(transfer);
    LIBCURL(curl_slist_free_all)(headers);
  };
  Receiver receiver{request};
  Configure(transfer, request);
  LIBCURL(curl_easy_setopt)(transfer, CURLOPT_HTTPHEADER, headers);
  LIBCURL(curl_easy_setopt)(transfer, CURLOPT_WRITEFUNCTION, Receive);
  LIBCURL(curl_easy_setopt)(transfer, CURLOPT_WRITEDATA, &receiver);
  const auto error = static_cast<CURLcode>(Perform(transfer));
  HttpReply& reply = receiver.reply;
  if (error != CURLE_OK && !reply.is_cut) {
    long sent_bytes = 0;
    LIBCURL(curl_easy_getinfo)(transfer, CURLINFO_REQUEST_SIZE, &sent_bytes);
    const char* cause = LIBCURL(curl_easy_strerror)(error);
    return sent_bytes == 0 ? absl::UnavailableError(cause) : Failure(cause);
  }
  curl_off_t wait_s = 0;
  LIBCURL(curl_easy_getinfo)(transfer, CURLINFO_RESPONSE_CODE, &reply.status);
  LIBCURL(curl_easy_getinfo)(transfer, CURLINFO_RETRY_AFTER, &wait_s);
  const char* content_type = nullptr;
  LIBCURL(curl_easy_getinfo)(transfer, CURLINFO_CONTENT_TYPE, &content_type);
  reply.content_type = std::string(absl::NullSafeStringView(content_type));
  if (reply.status == 0) reply.status = 200;  // A local file has none.
  reply.retry_after_s = std::clamp<curl_off_t>(wait_s, 0, 3600);
  return std::move(reply);
}

}  // namespace pmuagent
