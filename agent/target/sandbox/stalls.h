// Notices when a target's file system or process has stopped answering, and remembers not to ask it
// again for a while. Every TargetReader shares one StallList, from its own thread.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <ctime>
#include <map>
#include <mutex>

namespace pmuagent {

// What a call may have to wait for.
struct Blocker {
  // A path can lead through other mounts and through a process's locks. So a lookup that stalls
  // says nothing of the files that are open already, and has a kind of its own.
  enum Kind { kFileSystem, kMappedFileLookup, kDebugFileLookup, kProcess };
  Kind kind = kFileSystem;
  uint64_t id = 0;  // The pid for kProcess, and otherwise the binary's device.

  auto operator<=>(const Blocker&) const = default;
};

class StallList {
 public:
  // Whether calls that depend on it are to fail at once.
  bool IsStalled(const Blocker& blocker);
  // It is left alone for ten seconds, and twice as long after each further stall.
  void NoteStall(const Blocker& blocker);
  // The calls that were given up, or not even tried.
  uint64_t failed_calls() const;

 private:
  struct Stall {
    uint64_t until_ns = 0;
    uint64_t pause_ns = 0;
  };

  mutable std::mutex mutex_;
  std::map<Blocker, Stall> stalls_;
  uint64_t failed_calls_ = 0;
};

// Tells slow work from stuck work by its CPU clock, so that a busy host is not taken for a stall.
class ProgressWatch {
 public:
  explicit ProgressWatch(clockid_t cpu_clock) : cpu_clock_(cpu_clock) {}

  // Call it ten times a second. Returns false once the work has stalled, or has run for too long.
  bool KeepWaiting();
  bool has_stalled() const { return idle_looks_ >= kLooksUntilStalled; }

 private:
  static constexpr int kLooksUntilStalled = 20;

  clockid_t cpu_clock_;
  uint64_t first_cpu_ns_ = 0;
  uint64_t cpu_ns_ = 0;
  int idle_looks_ = 0;
  int looks_ = 0;
};

}  // namespace pmuagent
