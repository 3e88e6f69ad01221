#include "agent/target/sandbox/stalls.h"

#include <algorithm>
#include <utility>

#include <absl/strings/match.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"

namespace pmuagent {
namespace {

constexpr uint64_t kFirstPauseNs = 10 * kNsPerSecond;
constexpr uint64_t kLongestPauseNs = 600 * kNsPerSecond;
constexpr uint64_t kMostCpuNs = 20 * kNsPerSecond;
// A server that sends a byte now and then keeps a read alive, and must not keep us for ever.
constexpr int kMostLooks = 1200;

// On a crowded CPU, work can wait for its turn for seconds. A CPU clock's id has that of its task.
bool IsWaitingForCpu(clockid_t cpu_clock) {
  const std::string stat =
      ReadFile(absl::StrCat("/proc/", ~(cpu_clock >> 3), "/stat")).value_or("");
  return absl::StartsWith(absl::ClippedSubstr(stat, stat.rfind(')')), ") R");
}

}  // namespace

bool StallList::IsStalled(const Blocker& blocker) {
  const std::lock_guard lock(mutex_);
  const auto stall = stalls_.find(blocker);
  const bool is_stalled = stall != stalls_.end() && MonotonicNs() < stall->second.until_ns;
  failed_calls_ += is_stalled ? 1 : 0;
  return is_stalled;
}

void StallList::NoteStall(const Blocker& blocker) {
  const std::lock_guard lock(mutex_);
  const uint64_t now = MonotonicNs();
  std::erase_if(stalls_,
                [&](const auto& entry) { return entry.second.until_ns + kLongestPauseNs < now; });
  Stall& stall = stalls_[blocker];
  stall.pause_ns = std::clamp(2 * stall.pause_ns, kFirstPauseNs, kLongestPauseNs);
  stall.until_ns = now + stall.pause_ns;
  ++failed_calls_;
}

uint64_t StallList::failed_calls() const {
  const std::lock_guard lock(mutex_);
  return failed_calls_;
}

bool ProgressWatch::KeepWaiting() {
  const uint64_t before = std::exchange(cpu_ns_, ReadClockNs(cpu_clock_));
  if (looks_++ == 0) first_cpu_ns_ = cpu_ns_;
  const bool is_idle = cpu_ns_ == before && !IsWaitingForCpu(cpu_clock_);
  idle_looks_ = looks_ > kMostLooks ? kLooksUntilStalled : is_idle ? idle_looks_ + 1 : 0;
  return !has_stalled() && cpu_ns_ < first_cpu_ns_ + kMostCpuNs;
}

}  // namespace pmuagent
