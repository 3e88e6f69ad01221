#include "agent/fleet/window_queue.h"

#include <malloc.h>

#include "agent/base/log.h"

namespace pmuagent {
namespace {

constexpr int kMostQueuedWindows = 3;

}  // namespace

WindowQueue::~WindowQueue() { WaitUntilEmpty(); }

void WindowQueue::WaitUntilEmpty() {
  for (int length = length_; length != 0; length = length_) length_.wait(length);
}

absl::Status WindowQueue::CloseWindow() {
  const bool was_stalled = std::exchange(is_stalled_, length_ >= kMostQueuedWindows);
  if (!is_stalled_) return Enqueue();
  if (!was_stalled) {
    LogWarning(
        "windows close faster than they are named and stored, so the open one is kept open; check "
        "the spool's disk, or lengthen --interval");
  }
  Warn("a window is longer than --interval, because those before it were still being stored");
  publisher_.NotePostponedWindow();
  return absl::OkStatus();
}

bool WindowQueue::is_stalled() const { return is_stalled_ && length_ >= kMostQueuedWindows; }

absl::Status WindowQueue::Enqueue() {
  const std::vector<std::string> warnings(warnings_.begin(), warnings_.end());
  warnings_.clear();
  ++length_;
  absl::Status status =
      session_.recorder().CloseWindow([this, warnings](absl::StatusOr<RawWindow> closed) {
        auto window = std::make_shared<absl::StatusOr<RawWindow>>(std::move(closed));
        symbolizer_.Post([this, warnings, window = std::move(window)]() mutable {
          Publish(std::move(*window), warnings);
          window.reset();
          malloc_trim(0);
          publisher_.PackOldWindows();
          --length_;
          length_.notify_all();
        });
      });
  if (!status.ok()) --length_;
  return status;
}

void WindowQueue::Publish(absl::StatusOr<RawWindow> window,
                          const std::vector<std::string>& warnings) {
  if (window.ok()) return publisher_.Publish(session_.Name(*std::move(window), warnings));
  const std::lock_guard lock(mutex_);
  status_.Update(window.status());
}

absl::Status WindowQueue::Finish() {
  RETURN_IF_ERROR(session_.recorder().Stop());
  RETURN_IF_ERROR(Enqueue());
  WaitUntilEmpty();
  return status();
}

absl::Status WindowQueue::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

}  // namespace pmuagent
