// Carries copied samples from the collecting thread to the unwinder's, which may be held up by a
// file. So the kernel's small rings are emptied in time.
#pragma once

#include <sys/eventfd.h>

#include <deque>
#include <mutex>
#include <optional>
#include <string>

#include "agent/base/fd.h"

namespace pmuagent {

class SampleQueue {
 public:
  // Returns false if there is no room.
  bool Add(std::string message) {
    constexpr size_t kMostBytes = 64 << 20;
    const std::lock_guard lock(mutex_);
    if (bytes_ + message.size() > kMostBytes) return false;
    if (messages_.empty()) eventfd_write(has_messages_.get(), 1);
    bytes_ += message.size();
    messages_.push_back(std::move(message));
    return true;
  }

  std::optional<std::string> Take() {
    const std::lock_guard lock(mutex_);
    if (messages_.empty()) return std::nullopt;
    std::string message = std::move(messages_.front());
    messages_.pop_front();
    bytes_ -= message.size();
    if (eventfd_t count = 0; messages_.empty()) eventfd_read(has_messages_.get(), &count);
    return message;
  }

  // It is readable while there are messages.
  int fd() const { return has_messages_.get(); }

 private:
  std::mutex mutex_;
  std::deque<std::string> messages_;
  size_t bytes_ = 0;
  const Fd has_messages_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
};

}  // namespace pmuagent
