// A thread that runs tasks in the order in which they were posted. The unwinder and the symbolizer
// each have one. Any thread may post; the caller sees to it that the queue stays bounded.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "agent/base/fd.h"

namespace pmuagent {

class TaskThread {
 public:
  // Runs whenever the thread is awake and has no task. Returns how many nanoseconds it may sleep.
  using IdleWork = std::function<uint64_t()>;

  // The thread also wakes when one of `fds` is readable.
  explicit TaskThread(const char* name, std::vector<int> fds = {}, IdleWork idle_work = nullptr);
  // Finishes the tasks that have been posted.
  ~TaskThread();

  void Post(std::function<void()> task);
  void PostAndWait(const std::function<void()>& task);

 private:
  void Run(const std::vector<int>& fds, const IdleWork& idle_work);
  std::function<void()> TakeTask();

  Fd wake_;
  std::mutex mutex_;
  std::deque<std::function<void()>> tasks_;
  bool is_running_ = true;  // Only the thread itself uses this.
  std::thread thread_;
};

}  // namespace pmuagent
