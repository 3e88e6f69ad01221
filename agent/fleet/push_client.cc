#include "agent/fleet/push_client.h"

#include <curl/curl.h>

#include <algorithm>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include "agent/base/files.h"
#include "agent/base/lazy_library.h"

namespace pmuagent {
namespace {

constexpr char kPushPath[] = "/push.v1.PusherService/Push";
constexpr size_t kMaxTokenBytes = 16384;
constexpr long kTimeoutS = 15;

// Loaded on request, because it brings thirty more libraries with it.
void* CurlLibrary() {
  static void* const library = dlopen("libcurl.so.4", RTLD_NOW);
  return library;
}

#define LIBCURL(function) FUNCTION_IN(CurlLibrary(), function)

bool FitsInAHeader(StringView text) {
  return std::all_of(text.begin(), text.end(), absl::ascii_isgraph);
}

// Read for each request, so that a token can be replaced while the daemon runs.
absl::StatusOr<std::string> ReadToken(const std::string& path) {
  if (path.empty()) return "";
  const std::optional<std::string> text = ReadUpTo(OpenRegularFile(path), kMaxTokenBytes + 1);
  if (!text) {
    const bool may_be_a_token = path.size() > 12 && path[0] != '/' && path[0] != '.';
    return UsageError("cannot read the token file ",
                      may_be_a_token ? path.substr(0, 4) + "…" : path,
                      "; give the path of a file that holds the token, and check its permissions");
  }
  const StringView token = absl::StripAsciiWhitespace(absl::StripPrefix(*text, "\ufeff"));
  if (token.empty() || token.size() > kMaxTokenBytes || !FitsInAHeader(token)) {
    return UsageError("the token file ", path,
                      " is not one word of ASCII; put only the token in it");
  }
  return std::string(token);
}

size_t KeepReply(char* data, size_t /*one*/, size_t bytes, void* reply) {
  auto& text = *static_cast<std::string*>(reply);
  if (text.size() < 4 * kMaxTokenBytes) text.append(data, bytes);
  return bytes;
}

int AskWhetherToStop(void* must_stop, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return (*static_cast<std::function<bool()>*>(must_stop))() ? 1 : 0;
}

// A wrong token or URL is not the window's fault, and the operator may yet mend it.
PushReply::Outcome OutcomeOf(long status) {
  if (status / 100 == 2) return PushReply::kTaken;
  const bool may_pass = status == 401 || status == 403 || status == 404 || status == 407 ||
                        status == 408 || status == 429;
  return status / 100 == 4 && !may_pass ? PushReply::kRefused : PushReply::kTryAgain;
}

}  // namespace

absl::Status CheckPushSettings(const PushSettings& settings) {
  if (settings.url.empty()) {
    const bool has_any =
        !(settings.tenant + settings.user + settings.token_file + settings.ca_file).empty();
    return has_any ? UsageError(
                         "--tenant, --user, --token-file and --ca-file do nothing alone; add "
                         "--pyroscope URL")
                   : absl::OkStatus();
  }
  // The URL is not quoted, since it may hold a password.
  if (settings.url.find_first_of("@?#") != std::string::npos) {
    return UsageError(
        "--pyroscope has a user, a password or a query; give the server's address only, and use "
        "--user and --token-file");
  }
  if (CurlLibrary() == nullptr) return UsageError("--pyroscope needs libcurl.so.4; install it");
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(LIBCURL(curl_url)(),
                                                                LIBCURL(curl_url_cleanup));
  if ((!absl::StartsWithIgnoreCase(settings.url, "http://") &&
       !absl::StartsWithIgnoreCase(settings.url, "https://")) ||
      LIBCURL(curl_url_set)(url.get(), CURLUPART_URL, settings.url.c_str(), 0) != CURLUE_OK) {
    return UsageError(
        "--pyroscope is not an HTTP URL; write it like https://pyroscope.example.com or "
        "http://localhost:4040");
  }
  if (!FitsInAHeader(settings.tenant + settings.user))
    return UsageError(
        "--tenant and --user must each be one word of ASCII; remove the other characters");
  if (!settings.user.empty() && settings.token_file.empty())
    return UsageError("--user has no password; add --token-file FILE");
  if (!settings.ca_file.empty() && !OpenRegularFile(settings.ca_file).valid()) {
    return UsageError("cannot read --ca-file ", settings.ca_file,
                      "; check that it is a file, and its permissions");
  }
  return ReadToken(settings.token_file).status();
}

PushClient::PushClient(const PushSettings& settings, std::function<bool()> must_stop)
    : settings_(settings),
      must_stop_(std::move(must_stop)),
      curl_(LIBCURL(curl_easy_init)(), LIBCURL(curl_easy_cleanup)) {
  CURL* curl = curl_.get();
  const std::string url =
      absl::StrCat(absl::StripSuffix(absl::StripSuffix(settings.url, "/"), kPushPath), kPushPath);
  LIBCURL(curl_easy_setopt)(curl, CURLOPT_URL, url.c_str());
  LIBCURL(curl_easy_setopt)(curl, CURLOPT_USERAGENT, "pmuagent");
  LIBCURL(curl_easy_setopt)(curl, CURLOPT_NOSIGNAL, 1L);
  LIBCURL(curl_easy_setopt)(curl, CURLOPT_TIMEOUT, kTimeoutS);
  LIBCURL(curl_easy_setopt)
  (curl, CURLOPT_QUICK_EXIT, 1L);  // Or a stop would wait for a slow name server.
  LIBCURL(curl_easy_setopt)(curl, CURLOPT_WRITEFUNCTION, KeepReply);
  LIBCURL(curl_easy_setopt)(curl, CURLOPT_NOPROGRESS, 0L);
  LIBCURL(curl_easy_setopt)(curl, CURLOPT_XFERINFOFUNCTION, AskWhetherToStop);
  LIBCURL(curl_easy_setopt)(curl, CURLOPT_XFERINFODATA, &must_stop_);
  if (settings.ca_file.empty()) return;
  LIBCURL(curl_easy_setopt)(curl, CURLOPT_CAINFO, settings.ca_file.c_str());
  LIBCURL(curl_easy_setopt)(curl, CURLOPT_CAPATH, nullptr);
}

PushReply PushClient::Post(const std::string& body) {
  const absl::StatusOr<std::string> token = ReadToken(settings_.token_file);
  if (!token.ok()) return {.cause = std::string(token.status().message())};
  const std::string credentials =
      settings_.user.empty() ? *token : absl::Base64Escape(settings_.user + ":" + *token);
  curl_slist* headers = nullptr;
  const absl::Cleanup free_headers = [&] { LIBCURL(curl_slist_free_all)(headers); };
  const auto add_header = [&](const std::string& line) {
    headers = LIBCURL(curl_slist_append)(headers, line.c_str());
  };
  add_header("Content-Type: application/proto");
  add_header("Expect:");
  if (!settings_.tenant.empty()) add_header("X-Scope-OrgID: " + settings_.tenant);
  if (!token->empty())
    add_header(absl::StrCat("Authorization: ", settings_.user.empty() ? "Bearer " : "Basic ",
                            credentials));

  CURL* curl = curl_.get();
  std::string text;
  LIBCURL(curl_easy_setopt)(curl, CURLOPT_HTTPHEADER, headers);
  LIBCURL(curl_easy_setopt)(curl, CURLOPT_POSTFIELDS, body.data());
  LIBCURL(curl_easy_setopt)
  (curl, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
  LIBCURL(curl_easy_setopt)(curl, CURLOPT_WRITEDATA, &text);
  if (const CURLcode error = LIBCURL(curl_easy_perform)(curl); error != CURLE_OK)
    return {.cause = LIBCURL(curl_easy_strerror)(error)};
  long status = 0;
  curl_off_t wait_s = 0;
  LIBCURL(curl_easy_getinfo)(curl, CURLINFO_RESPONSE_CODE, &status);
  LIBCURL(curl_easy_getinfo)(curl, CURLINFO_RETRY_AFTER, &wait_s);
  // A server may quote what it was sent.
  if (!token->empty()) absl::StrReplaceAll({{credentials, "[token]"}, {*token, "[token]"}}, &text);
  return {OutcomeOf(status),
          static_cast<uint64_t>(std::clamp<curl_off_t>(wait_s, 0, 3600)) * kNsPerSecond,
          absl::StrCat("status ", status, " ", absl::StripAsciiWhitespace(text).substr(0, 300))};
}

}  // namespace pmuagent
