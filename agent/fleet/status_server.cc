#include "agent/fleet/status_server.h"

#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "agent/base/log.h"

namespace pmuagent {
namespace {

void Answer(evhttp_request* request, void* context) {
  const auto& pages = *static_cast<const StatusServer::Pages*>(context);
  const evhttp_cmd_type method = evhttp_request_get_command(request);
  const StringView path =
      absl::NullSafeStringView(evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request)));
  int status = 404;
  std::string body = "There are /metrics and /healthz.\n";
  if (method != EVHTTP_REQ_GET && method != EVHTTP_REQ_HEAD) {
    status = 405;
  } else if (path == "/metrics") {
    status = 200;
    body = pages.metrics();
  } else if (path == "/healthz") {
    status = pages.is_healthy() ? 200 : 503;
    body = status == 200 ? "ok\n" : "collection has stalled\n";
    if (const std::string problem = pages.problem(); !problem.empty()) body += problem + "\n";
  }
  evkeyvalq* headers = evhttp_request_get_output_headers(request);
  evhttp_add_header(headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
  evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
  evhttp_add_header(headers, "Connection", "close");
  if (method != EVHTTP_REQ_HEAD)
    evbuffer_add(evhttp_request_get_output_buffer(request), body.data(), body.size());
  evhttp_send_reply(request, status, nullptr, nullptr);
}

void EndLoop(evutil_socket_t /*fd*/, short /*what*/, void* loop) {
  event_base_loopbreak(static_cast<event_base*>(loop));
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
  event_set_log_callback([](int /*severity*/, const char* message) { LogDebug(message); });
  server->loop_.reset(event_base_new(), event_base_free);
  event_base* loop = server->loop_.get();
  server->http_.reset(evhttp_new(loop), evhttp_free);
  evhttp* http = server->http_.get();
  evhttp_set_gencb(http, Answer, &server->pages_);
  evhttp_set_allowed_methods(http, UINT16_MAX);
  evhttp_set_timeout(http, 2);
  evhttp_set_max_headers_size(http, 16 << 10);
  evhttp_set_max_body_size(http, 16 << 10);
  const size_t colon = address.rfind(':');
  const std::string host(
      absl::StripSuffix(absl::StripPrefix(StringView(address).substr(0, colon), "["), "]"));
  if (evhttp_bind_socket(http, host.c_str(), std::stoi(address.substr(colon + 1))) != 0)
    return Failure("cannot listen on ", address,
                   "; check that the port is free and that the address is this host's");
  server->stop_ = Fd(eventfd(0, EFD_CLOEXEC));
  event_base_once(loop, server->stop_.get(), EV_READ, EndLoop, loop, nullptr);
  server->thread_ = std::thread([loop] {
    prctl(PR_SET_NAME, "pmuagent-http");
    event_base_dispatch(loop);
  });
  return server;
}

StatusServer::~StatusServer() {
  if (!thread_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

}  // namespace pmuagent
