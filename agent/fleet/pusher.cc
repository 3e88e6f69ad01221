#include "agent/fleet/pusher.h"

#include <malloc.h>

#include <algorithm>
#include <bit>

#include "agent/base/gzip.h"
#include "agent/base/log.h"
#include "agent/codecs/pprof_reader.h"
#include "agent/codecs/window_name.h"
#include "agent/fleet/push_requests.h"

namespace pmuagent {
namespace {

constexpr uint64_t kLastAttemptNs = 2 * kNsPerSecond;
constexpr uint64_t kOldestAcceptedNs = 3600 * kNsPerSecond;
constexpr uint32_t kFailuresBeforeTheNext = 3;

absl::StatusOr<LoadedProfile> LoadWindow(const std::optional<std::string>& packed) {
  if (!packed) return Failure("it is gone");
  ASSIGN_OR_RETURN(const std::string bytes, Gunzip(*packed, kMaxFileBytes));
  return ReadPprof(bytes);
}

}  // namespace

Pusher::Pusher(const FleetSettings& settings, Spool& spool, Metrics& metrics)
    : settings_(settings),
      spool_(spool),
      metrics_(metrics),
      client_(settings.push, [this] { return MonotonicNs() >= deadline_ns_; }),
      thread_([this] { Run(); }) {}

Pusher::~Pusher() {
  deadline_ns_ = MonotonicNs() + kLastAttemptNs;
  NoteNewWindow();
  thread_.join();
}

void Pusher::NoteNewWindow() {
  const std::lock_guard lock(mutex_);
  was_woken_ = true;
  wake_.notify_one();
}

// The oldest; but one that keeps failing lets the others have their turn.
std::string Pusher::NextWindow() {
  const std::vector<std::string> names = spool_.Unsent();
  std::erase_if(progress_, [&](const auto& entry) {
    return !std::binary_search(names.begin(), names.end(), entry.first);
  });
  if (names.empty()) return "";
  if (is_stopping()) return names.back();
  return *std::min_element(names.begin(), names.end(),
                           [&](const std::string& a, const std::string& b) {
                             return progress_[a].failures / kFailuresBeforeTheNext <
                                    progress_[b].failures / kFailuresBeforeTheNext;
                           });
}

void Pusher::Run() {
  for (;;) {
    const bool is_last_attempt = is_stopping();
    const std::string name = NextWindow();
    const uint64_t now = MonotonicNs();
    if (is_last_attempt && (name.empty() || now >= deadline_ns_ || now < not_before_ns_)) return;
    if (!is_last_attempt && (name.empty() || now < next_attempt_ns_)) {
      std::unique_lock lock(mutex_);
      wake_.wait_for(
          lock, std::chrono::nanoseconds(name.empty() ? kOldestAcceptedNs : next_attempt_ns_ - now),
          [&] { return std::exchange(was_woken_, false); });
    } else if (const std::optional<PushReply> failure = Send(name)) {
      ++progress_[name].failures;
      BackOff(*failure);
      if (is_last_attempt) return;
    }
  }
}

void Pusher::ReadBooks(const std::string& name, const char* result) {
  spool_.MarkDone(name);
  metrics_.CountPushedWindow(result);
  malloc_trim(0);
}

std::optional<PushReply> Pusher::Send(const std::string& name) {
  const bool has_expired =
      StartOfWindowFile(name).value_or(0) + kOldestAcceptedNs < ReadClockNs(CLOCK_REALTIME);
  if (!std::exchange(last_had_expired_, has_expired) && has_expired) {
    LogWarning(absl::StrCat("window ", name,
                            " is not pushed, nor any other that is older than an hour, since "
                            "Pyroscope takes none of those"));
  }
  if (has_expired) {
    ReadBooks(name, "expired");
    return std::nullopt;
  }
  absl::StatusOr<LoadedProfile> window = LoadWindow(spool_.Read(name));
  if (!window.ok()) {
    LogWarning(absl::StrCat("window ", name, " is not pushed: ", window.status().message()));
    ReadBooks(name, "unreadable");
    return std::nullopt;
  }
  const std::vector<std::string> requests =
      BuildPushRequests(std::move(window->profile), settings_.labels);
  Progress& progress = progress_[name];
  for (; progress.requests_answered < requests.size(); ++progress.requests_answered) {
    const std::string& body = requests[progress.requests_answered];
    PushReply reply = client_.Post(body);
    if (reply.outcome == PushReply::kTryAgain) return reply;
    if (std::exchange(failures_in_a_row_, 0) != 0) LogInfo("Pyroscope answers again");
    if (reply.outcome == PushReply::kTaken) {
      metrics_.CountPushedBytes(body.size());
    } else {
      LogWarning(absl::StrCat("Pyroscope has refused window ", name, " for good: ", reply.cause,
                              "; it stays in the spool"));
      progress.was_refused = true;
    }
  }
  ReadBooks(name, progress.was_refused ? "refused" : "delivered");
  return std::nullopt;
}

void Pusher::BackOff(const PushReply& reply) {
  metrics_.CountPushFailure();
  const uint64_t longest_ns =
      std::clamp(settings_.interval_ns, 4 * kNsPerSecond, 60 * kNsPerSecond);
  const uint64_t ceiling_ns =
      std::min(longest_ns, kNsPerSecond << std::min(failures_in_a_row_, 6U));
  not_before_ns_ = MonotonicNs() + reply.retry_after_ns;
  next_attempt_ns_ = not_before_ns_ + ceiling_ns / 2 + random_() % (ceiling_ns / 2);
  if (std::has_single_bit(++failures_in_a_row_)) {
    LogWarning(absl::StrCat("cannot push to ", settings_.push.url, " (attempt ", failures_in_a_row_,
                            "): ", reply.cause, "; windows wait in the spool"));
  }
}

}  // namespace pmuagent
