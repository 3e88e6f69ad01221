// Stores the daemon's windows on disk. The symbolizer's thread adds them, and the pusher's thread
// reads them back.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/clock.h"
#include "agent/base/fd.h"
#include "agent/base/status.h"
#include "agent/fleet/settings.h"

namespace pmuagent {

// The folder of closed windows. Beside each that is still to be sent lies a hidden file of notes,
// so a restart knows what is left. Older windows go into packs. It touches no file that it did not
// name. Any thread may call it.
class Spool {
 public:
  struct Usage {
    uint64_t windows = 0;
    uint64_t bytes = 0;
    uint64_t unsent = 0;
    uint64_t removed = 0;
    uint64_t removed_unsent = 0;
    uint64_t failed_writes = 0;
    uint64_t lost = 0;
  };

  // Fails if another process has it.
  static absl::StatusOr<std::unique_ptr<Spool>> Open(const SpoolSettings& settings);

  // Whether Open could make or use the folder. It leaves a running daemon's lock alone.
  static absl::Status Check(const SpoolSettings& settings);
  // The folder stays the same.
  void SetLimits(const SpoolSettings& settings);

  // Also removes the oldest windows, as the limits ask, and makes the folder again if somebody has
  // removed it. If it fails, the window waits in memory for the next call.
  absl::Status Add(uint64_t start_ns, std::string content, bool is_to_be_sent);

  // Puts the oldest windows that are not to be sent into a pack, once there are enough of them.
  // Only the thread that adds windows may call it. If it fails, they stay as they are.
  absl::Status Pack();

  // For the end of the run. Fails if windows still wait, and says where it has put them instead.
  // The next run on this spool takes them in.
  absl::Status RescueWaiting();

  // By their names, which sort from the oldest.
  std::vector<std::string> Unsent() const;
  std::optional<std::string> Read(const std::string& name) const;
  // Lines about an unsent window's delivery, which last through a restart.
  std::vector<std::string> NotesOf(const std::string& name) const;
  void AddNote(const std::string& name, const std::string& note);
  void MarkDone(const std::string& name);
  // It does not wait for the disk, so that /metrics answers while a write is stalled.
  Usage usage() const;

 private:
  // A window, or a pack of them.
  struct File {
    uint64_t bytes = 0;
    uint64_t written_ns = 0;
    uint64_t windows = 1;
    bool unsent = false;
    bool may_be_packed = true;
    std::string notes;
  };

  struct Waiting {
    std::string name;
    std::string content;
    bool is_to_be_sent;
  };

  Spool(const SpoolSettings& settings, Fd folder)
      : settings_(settings), folder_(std::move(folder)) {}
  absl::Status ReplaceIfRemoved();
  absl::Status Store(const Waiting& window);
  absl::Status StoreWaiting();
  std::string RescuePrefix() const;
  bool TakeInRescued();
  void Survey();
  void RemovePackedWindows(const std::string& pack_name, const std::vector<uint64_t>& starts);
  std::vector<std::string> WindowsToPack() const;
  absl::Status StorePack(const std::string& content, const std::vector<uint64_t>& starts);
  void ShowUsage();
  // Removes those that are too old, and the oldest until at most so many bytes are left.
  void ShrinkTo(uint64_t bytes, StringView reason);
  bool FillsItsDisk(uint64_t needed_bytes) const;
  uint64_t NowNs() const;
  // Returns 0 or an errno. `written_ns` is the time to give the file, if not the present.
  int Write(const std::string& name, StringView content, bool is_to_be_sent,
            uint64_t written_ns = 0) const;
  void Remove(const std::string& name) const;

  SpoolSettings settings_;
  Fd folder_;  // Holds the lock.
  const uint64_t boot_time_ns_ = ReadClockNs(CLOCK_REALTIME) - ReadClockNs(CLOCK_BOOTTIME);
  mutable std::mutex mutex_;
  std::map<std::string, File> files_;
  std::deque<Waiting> waiting_;
  size_t waiting_bytes_ = 0;
  bool has_taken_in_rescued_ = false;
  Usage usage_;
  mutable std::mutex shown_mutex_;
  Usage shown_usage_;
};

}  // namespace pmuagent
