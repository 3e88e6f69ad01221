#include "agent/fleet/push_client.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include "agent/base/files.h"

namespace pmuagent {
namespace {

constexpr char kPushPath[] = "/push.v1.PusherService/Push";
constexpr size_t kMaxTokenBytes = 16384;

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
  RETURN_IF_ERROR(HttpClient::CheckAvailable("--pyroscope"));
  if (!HttpClient::IsHttpUrl(settings.url)) {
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

PushReply PushClient::Post(const std::string& body) {
  const absl::StatusOr<std::string> token = ReadToken(settings_.token_file);
  if (!token.ok()) return {.cause = std::string(token.status().message())};
  const std::string credentials =
      settings_.user.empty() ? *token : absl::Base64Escape(settings_.user + ":" + *token);
  HttpRequest request{
      .url = absl::StrCat(absl::StripSuffix(absl::StripSuffix(settings_.url, "/"), kPushPath),
                          kPushPath),
      .headers = {"Content-Type: application/proto"},
      .body = body,
      .ca_file = settings_.ca_file};
  if (!settings_.tenant.empty()) request.headers.push_back("X-Scope-OrgID: " + settings_.tenant);
  if (!token->empty())
    request.headers.push_back(absl::StrCat(
        "Authorization: ", settings_.user.empty() ? "Bearer " : "Basic ", credentials));
  absl::StatusOr<HttpReply> reply = http_.Send(request);
  if (!reply.ok()) return {.cause = std::string(reply.status().message())};
  // A server may quote what it was sent.
  if (!token->empty())
    absl::StrReplaceAll({{credentials, "[token]"}, {*token, "[token]"}}, &reply->body);
  return {OutcomeOf(reply->status), reply->retry_after_s * kNsPerSecond,
          absl::StrCat("status ", reply->status, " ",
                       absl::StripAsciiWhitespace(reply->body).substr(0, 300))};
}

}  // namespace pmuagent
