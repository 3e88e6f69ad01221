// A server that windows are pushed to. A Pusher calls it, on its own thread.
#pragma once

#include <functional>
#include <memory>

#include "agent/fleet/metrics.h"
#include "agent/fleet/server_client.h"
#include "agent/profile/profile.h"

namespace pmuagent {

// The steps that a window's delivery has been through. They are kept in the spool, so that a
// restart sends nothing twice.
struct DeliveryLog {
  std::vector<std::string> steps;
  std::function<void(const std::string& step)> store;

  void Add(const std::string& step) { store(steps.emplace_back(step)); }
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
