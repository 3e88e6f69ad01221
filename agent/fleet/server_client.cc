#include "agent/fleet/server_client.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include "agent/base/files.h"

namespace pmuagent {
namespace {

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

absl::Status CheckCertificates(const std::string& path) {
  const std::optional<std::string> text = ReadUpTo(OpenRegularFile(path), 1 << 20);
  if (!text) {
    return UsageError("cannot read --ca-file ", path,
                      "; check that it is a file, and its permissions");
  }
  if (absl::StrContains(*text, "CERTIFICATE-----")) return absl::OkStatus();
  return UsageError("--ca-file ", path,
                    " has no certificate in PEM form; `openssl x509 -inform der` converts one");
}

ServerReply::Outcome OutcomeOf(long status) {
  if (status / 100 == 2) return ServerReply::kTaken;
  if (status == 401 || status == 403 || status == 404 || status == 407)
    return ServerReply::kMisconfigured;
  return status / 100 == 4 && status != 408 && status != 429 ? ServerReply::kRefused
                                                             : ServerReply::kTryAgain;
}

// People paste the whole address that a server's manual gives.
StringView WithoutKnownPath(StringView url) {
  for (const char* ending : {"/", "/push.v1.PusherService/Push", "/v1development/profiles"})
    absl::ConsumeSuffix(&url, ending);
  return url;
}

}  // namespace

absl::Status CheckServerSettings(StringView option, const ServerSettings& settings) {
  if (settings.url.empty()) return absl::OkStatus();
  // The URL is not quoted, since it may hold a password.
  if (settings.url.find_first_of(option == "--pods-url" ? "@#" : "@?#") != std::string::npos) {
    return UsageError(option,
                      " has a user, a password or a query; give the server's address only, and use "
                      "--user and --token-file");
  }
  RETURN_IF_ERROR(HttpClient::CheckAvailable(option));
  if (!HttpClient::IsHttpUrl(settings.url)) {
    return UsageError(option, " is not an HTTP URL; write it like ",
                      option == "--pods-url" ? "https://kubernetes.default.svc/api/v1/pods"
                      : option == "--otlp"   ? "http://localhost:4318"
                                             : "http://localhost:4040");
  }
  if (!FitsInAHeader(settings.tenant + settings.user))
    return UsageError(
        "--tenant and --user must each be one word of ASCII; remove the other characters");
  if (!settings.user.empty() && settings.token_file.empty())
    return UsageError("--user has no password; add --token-file FILE");
  if (!settings.ca_file.empty()) RETURN_IF_ERROR(CheckCertificates(settings.ca_file));
  return ReadToken(settings.token_file).status();
}

ServerReply ServerClient::Send(StringView path, HttpRequest request) {
  const absl::StatusOr<std::string> token = ReadToken(settings_.token_file);
  if (!token.ok()) return {.has_connected = false, .cause = std::string(token.status().message())};
  const std::string credentials =
      settings_.user.empty() ? *token : absl::Base64Escape(settings_.user + ":" + *token);
  request.url = absl::StrCat(WithoutKnownPath(settings_.url), path);
  request.ca_file = settings_.ca_file;
  if (!settings_.tenant.empty()) request.headers.push_back("X-Scope-OrgID: " + settings_.tenant);
  if (!token->empty())
    request.headers.push_back(absl::StrCat(
        "Authorization: ", settings_.user.empty() ? "Bearer " : "Basic ", credentials));
  absl::StatusOr<HttpReply> reply = http_.Send(request);
  if (!reply.ok())
    return {.has_connected = !absl::IsUnavailable(reply.status()),
            .cause = std::string(reply.status().message())};
  // A proxy's login page, and a web application at another path, say that all is well.
  if (reply->status / 100 == 2 && absl::StartsWithIgnoreCase(reply->content_type, "text/html")) {
    return {.outcome = ServerReply::kMisconfigured,
            .status = reply->status,
            .cause = absl::StrCat("status ", reply->status, " with a web page")};
  }
  const ServerReply::Outcome outcome = OutcomeOf(reply->status);
  std::string text = outcome != ServerReply::kTaken ? reply->body : "";
  // A server may quote what it was sent.
  if (!token->empty()) absl::StrReplaceAll({{credentials, "[token]"}, {*token, "[token]"}}, &text);
  return {.outcome = outcome,
          .status = reply->status,
          .retry_after_ns = reply->retry_after_s * kNsPerSecond,
          .body = std::move(reply->body),
          .cause = absl::StrCat("status ", reply->status, " ",
                                absl::StripAsciiWhitespace(text).substr(0, 300))};
}

}  // namespace pmuagent
