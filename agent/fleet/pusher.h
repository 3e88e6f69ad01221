// Delivers the spool to one server, and retries what fails. Publisher starts one for each server,
// and tells them of each new window.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <random>
#include <set>
#include <string>
#include <thread>

#include "agent/fleet/destination.h"
#include "agent/fleet/spool.h"

namespace pmuagent {

// Sends the spool's unsent windows, on a thread of its own.
class Pusher {
 public:
  using MakeDestination = decltype(&PyroscopeDestination);

  // It holds `turn` for as long as it runs, so it waits for the one that it replaces.
  Pusher(MakeDestination make, FleetSettings settings, Spool& spool, Metrics& metrics,
         std::mutex& turn);
  ~Pusher();

  void NoteNewWindow();
  // Until that time it makes a last attempt, with the newest window first.
  void StopAt(uint64_t deadline_ns);
  // It finishes the window that it is sending, since cutting that off could have it arrive twice.
  void Retire();
  bool has_ended() const { return has_ended_; }
  // What the operator has to mend before anything arrives; or empty.
  std::string configuration_error() const;

 private:
  void Run();
  std::string NextWindow();
  // Returns the answer that has left it unsent, if there was one.
  std::optional<ServerReply> Send(const std::string& name);
  DeliveryLog LogOf(const std::string& name, StringView destination) const;
  void Finish(const std::string& name, const char* result);
  void ReleaseIfAllHaveFinished(const std::string& name);
  void BackOff(const ServerReply& reply);
  void SetConfigurationError(const ServerReply* reply);
  bool is_stopping() const { return deadline_ns_ != UINT64_MAX; }

  const FleetSettings settings_;
  Spool& spool_;
  Metrics& metrics_;
  std::atomic<uint64_t> deadline_ns_ = UINT64_MAX;
  std::atomic<bool> is_retired_ = false;
  std::atomic<bool> has_ended_ = false;
  const std::unique_ptr<Destination> destination_;
  std::map<std::string, uint32_t> failures_;  // By window.
  std::set<std::string> finished_;            // Another server has yet to get these.
  uint32_t failures_in_a_row_ = 0;
  bool last_had_expired_ = false;
  uint64_t next_attempt_ns_ = 0;
  uint64_t not_before_ns_ = 0;  // As the server asked.
  std::mt19937_64 random_{std::random_device()()};

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  bool was_woken_ = false;
  std::string configuration_error_;
  std::thread thread_;
};

}  // namespace pmuagent
