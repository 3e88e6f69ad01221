// Delivers the spool to Pyroscope, and retries what fails. Publisher starts it and tells it of each
// new window.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <random>
#include <string>
#include <thread>

#include "agent/fleet/metrics.h"
#include "agent/fleet/push_client.h"
#include "agent/fleet/spool.h"

namespace pmuagent {

// Sends the spool's unsent windows, on a thread of its own. A window may arrive twice, if its
// answer is lost.
class Pusher {
 public:
  Pusher(const FleetSettings& settings, Spool& spool, Metrics& metrics);

  // Makes a last attempt of a few seconds, with the newest window first.
  ~Pusher();

  void NoteNewWindow();

 private:
  struct Progress {
    uint32_t failures = 0;
    size_t requests_answered = 0;
    bool was_refused = false;
  };

  void Run();
  std::string NextWindow();
  // Returns the answer that has left it unsent, if there was one.
  std::optional<PushReply> Send(const std::string& name);
  void ReadBooks(const std::string& name, const char* result);
  void BackOff(const PushReply& reply);
  bool is_stopping() const { return deadline_ns_ != UINT64_MAX; }

  const FleetSettings& settings_;
  Spool& spool_;
  Metrics& metrics_;
  std::atomic<uint64_t> deadline_ns_ = UINT64_MAX;
  PushClient client_;
  std::map<std::string, Progress> progress_;
  uint32_t failures_in_a_row_ = 0;
  bool last_had_expired_ = false;
  uint64_t next_attempt_ns_ = 0;
  uint64_t not_before_ns_ = 0;  // As the server asked.
  std::mt19937_64 random_{std::random_device()()};

  std::mutex mutex_;
  std::condition_variable wake_;
  bool was_woken_ = false;
  std::thread thread_;
};

}  // namespace pmuagent
