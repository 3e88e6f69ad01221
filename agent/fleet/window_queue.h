// Takes the daemon's closed windows to the symbolizer's thread, which names each and has it stored
// and pushed. The main thread calls it, and never waits for a disk or for a target's file while it
// samples.
#pragma once

#include <atomic>
#include <mutex>

#include "agent/base/task_thread.h"
#include "agent/collect/session/session.h"
#include "agent/fleet/publisher.h"

namespace pmuagent {

class WindowQueue {
 public:
  WindowQueue(Session& session, Publisher& publisher) : session_(session), publisher_(publisher) {}
  // Waits for the windows that are on their way.
  ~WindowQueue();
  WindowQueue(const WindowQueue&) = delete;
  WindowQueue& operator=(const WindowQueue&) = delete;

  // Closes the open window. If the queue is full the window stays open instead, and that is
  // counted. An open window has a memory limit of its own, beyond which its samples are counted as
  // lost.
  absl::Status CloseWindow();
  // Stops the recording, and waits until every window is stored.
  absl::Status Finish();
  void WaitUntilEmpty();

  // Puts the warning into the open window.
  void Warn(const std::string& warning) { warnings_.insert(warning); }
  // Whether the queue has been full since the last attempt to close a window.
  bool is_stalled() const;
  // The first error that a window has met.
  absl::Status status() const;

 private:
  void Publish(absl::StatusOr<RawWindow> window, const std::vector<std::string>& warnings);
  absl::Status Enqueue();

  Session& session_;
  Publisher& publisher_;
  std::set<std::string> warnings_;
  bool is_stalled_ = false;
  std::atomic<int> length_ = 0;
  mutable std::mutex mutex_;
  absl::Status status_;
  TaskThread symbolizer_{"pmuagent-names"};
};

}  // namespace pmuagent
