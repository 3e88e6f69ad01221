#include "agent/fleet/status_server.h"

#include <arpa/inet.h>
#include <civetweb.h>

#include <array>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

namespace pmuagent {
namespace {

int Answer(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const auto& pages = *static_cast<const StatusServer::Pages*>(request.user_data);
  const StringView method = request.request_method;
  const StringView path = absl::NullSafeStringView(request.local_uri);
  int status = 404;
  std::string body = "There are /metrics and /healthz.\n";
  if (method != "GET" && method != "HEAD") {
    status = 405;
  } else if (path == "/metrics") {
    status = 200;
    body = pages.metrics();
  } else if (path == "/healthz") {
    status = pages.is_healthy() ? 200 : 503;
    body = status == 200 ? "ok\n" : "collection has stalled\n";
  }
  const std::string reply = absl::StrFormat(
      "HTTP/1.1 %d %s\r\nContent-Type: text/plain; version=0.0.4; "
      "charset=utf-8\r\nX-Content-Type-Options: nosniff\r\nContent-Length: %d\r\nConnection: "
      "close\r\n\r\n%s",
      status, mg_get_response_code_text(connection, status), body.size(),
      method == "HEAD" ? "" : body);
  mg_write(connection, reply.data(), reply.size());
  return status;
}

}  // namespace

absl::StatusOr<std::string> ParseListenAddress(StringView text) {
  const std::string clean = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  const size_t colon = clean.rfind(':');
  std::string host = colon == std::string::npos ? "localhost" : clean.substr(0, colon);
  if (host == "localhost") host = "127.0.0.1";
  if (host.empty()) host = "0.0.0.0";
  const bool is_v6 = host.starts_with('[') && host.ends_with(']');
  in6_addr binary{};
  int port = 0;
  if (!absl::SimpleAtoi(clean.substr(colon + 1), &port) || port < 1 || port > 65535 ||
      inet_pton(is_v6 ? AF_INET6 : AF_INET,
                (is_v6 ? host.substr(1, host.size() - 2) : host).c_str(), &binary) != 1) {
    return UsageError("--listen cannot be '", text,
                      "'; give a port from 1 to 65535, which means loopback, or an address and a "
                      "port such as 0.0.0.0:9464 or [::1]:9464");
  }
  return absl::StrCat(host, ":", port);
}

absl::StatusOr<std::unique_ptr<StatusServer>> StatusServer::Start(const std::string& address,
                                                                  Pages pages) {
  std::unique_ptr<StatusServer> server(new StatusServer(std::move(pages)));
  std::array<const char*, 7> options = {"listening_ports",    address.c_str(), "num_threads", "4",
                                        "request_timeout_ms", "2000",          nullptr};
  mg_callbacks callbacks{};
  callbacks.begin_request = Answer;
  server->context_ = mg_start(&callbacks, &server->pages_, options.data());
  if (server->context_ == nullptr)
    return Failure("cannot listen on ", address,
                   "; check that the port is free and that the address is this host's");
  return server;
}

StatusServer::~StatusServer() {
  if (context_ != nullptr) mg_stop(context_);
}

}  // namespace pmuagent
