// A server that windows are pushed to. A Pusher calls it, on its own thread.
#pragma once

#include <functional>
#include <memory>

#include "agent/fleet/metrics.h"
#include "agent/fleet/server_client.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

// The steps that a window's delivery has been through. They are kept in the spool, so that a
// restart sends nothing twice.
struct DeliveryLog {
  std::vector<std::string> steps;
  std::function<void(const std::string& step)> store;

  static constexpr char kSending[] = "sending";
  static constexpr char kNotTaken[] = "not-taken";

  void Add(const std::string& step) { store(steps.emplace_back(step)); }
  // Whether the server may have the request that is next, since no answer to it was seen.
  bool IsInDoubt() const { return !steps.empty() && steps.back() == kSending; }

  // Makes a request, and notes whether the server may have it though it has to be repeated.
  ServerReply Send(const std::function<ServerReply()>& request) {
    const bool was_in_doubt = IsInDoubt();
    if (!was_in_doubt) Add(kSending);
    ServerReply reply = request();
    // After any other 5xx, as from a gateway that has timed out, the server may have it.
    const bool is_turned_away = reply.outcome == ServerReply::kMisconfigured ||
                                reply.status / 100 == 4 || reply.status == 503 ||
                                !reply.has_connected;
    if (!was_in_doubt && reply.must_be_repeated() && is_turned_away) Add(kNotTaken);
    return reply;
  }
};

class Destination {
 public:
  virtual ~Destination() = default;

  // As in its option, and in metrics and the spool.
  virtual const char* name() const = 0;
  // The server takes no window that is older.
  virtual uint64_t oldest_accepted_ns() const { return UINT64_MAX; }
  // Goes on from where the log says. After kTaken or kRefused nothing of the window is left to
  // send.
  virtual ServerReply Send(Profile window, DeliveryLog& log) = 0;
};

// `settings` and `metrics` must outlive these. A request ends as soon as `must_stop` is true.
std::unique_ptr<Destination> PyroscopeDestination(const FleetSettings& settings, Metrics& metrics,
                                                  std::function<bool()> must_stop);
std::unique_ptr<Destination> OtlpDestination(const FleetSettings& settings, Metrics& metrics,
                                             std::function<bool()> must_stop);

}  // namespace pmuagent
