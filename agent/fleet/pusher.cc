#include "agent/fleet/pusher.h"

#include <malloc.h>

#include <algorithm>
#include <bit>

#include <absl/strings/strip.h>

#include "agent/base/log.h"
#include "agent/formats/codecs/pprof_reader.h"
#include "agent/formats/codecs/window_name.h"

namespace pmuagent {
namespace {

constexpr uint64_t kLongestIdleNs = 3600 * kNsPerSecond;
constexpr uint32_t kFailuresBeforeTheNext = 3;
constexpr char kFinishedStep[] = "finished";

absl::StatusOr<LoadedProfile> LoadWindow(const std::optional<std::string>& packed) {
  if (!packed) return Failure("it is gone");
  ASSIGN_OR_RETURN(const std::string bytes, UnpackProfile(*packed));
  return ReadPprof(bytes);
}

bool HasFinished(const DeliveryLog& log) {
  return !log.steps.empty() && log.steps.back() == kFinishedStep;
}

}  // namespace

Pusher::Pusher(MakeDestination make, FleetSettings settings, Spool& spool, Metrics& metrics,
               std::mutex& turn)
    : settings_(std::move(settings)),
      spool_(spool),
      metrics_(metrics),
      destination_(make(settings_, metrics, [this] { return MonotonicNs() >= deadline_ns_; })),
      thread_([this, &turn] {
        const std::lock_guard lock(turn);
        SetConfigurationError(nullptr);
        Run();
        SetConfigurationError(nullptr);
        has_ended_ = true;
      }) {}

Pusher::~Pusher() {
  if (!is_stopping()) StopAt(0);
  thread_.join();
}

void Pusher::Retire() {
  is_retired_ = true;
  NoteNewWindow();
}

void Pusher::StopAt(uint64_t deadline_ns) {
  deadline_ns_ = deadline_ns;
  NoteNewWindow();
}

void Pusher::NoteNewWindow() {
  const std::lock_guard lock(mutex_);
  was_woken_ = true;
  wake_.notify_one();
}

std::string Pusher::configuration_error() const {
  const std::lock_guard lock(mutex_);
  return configuration_error_;
}

void Pusher::SetConfigurationError(const ServerReply* reply) {
  metrics_.SetPushMisconfigured(destination_->name(), reply != nullptr);
  const std::lock_guard lock(mutex_);
  configuration_error_.clear();
  if (reply == nullptr) return;
  configuration_error_ = absl::StrCat(
      "configuration error: the server of --", destination_->name(), " answers ", reply->status,
      reply->status / 100 == 2 ? " with a web page; check its URL and the token"
      : reply->status == 404   ? "; check its URL"
                               : "; check the token, --user and --tenant");
}

// The oldest; but one that keeps failing lets the others have their turn.
std::string Pusher::NextWindow() {
  std::vector<std::string> names = spool_.Unsent();
  const auto is_gone = [&](const std::string& name) {
    return !std::ranges::binary_search(names, name);
  };
  std::erase_if(failures_, [&](const auto& entry) { return is_gone(entry.first); });
  std::erase_if(finished_, is_gone);
  std::erase_if(names, [&](const std::string& name) { return finished_.contains(name); });
  if (names.empty()) return "";
  if (is_stopping()) return names.back();
  return *std::ranges::min_element(
      names, {}, [&](const std::string& name) { return failures_[name] / kFailuresBeforeTheNext; });
}

void Pusher::Run() {
  while (!is_retired_) {
    const bool is_last_attempt = is_stopping();
    const std::string name = NextWindow();
    const uint64_t now = MonotonicNs();
    if (is_last_attempt && (name.empty() || now >= deadline_ns_ || now < not_before_ns_)) return;
    if (!is_last_attempt && (name.empty() || now < next_attempt_ns_)) {
      std::unique_lock lock(mutex_);
      wake_.wait_for(
          lock, std::chrono::nanoseconds(name.empty() ? kLongestIdleNs : next_attempt_ns_ - now),
          [&] { return std::exchange(was_woken_, false); });
    } else if (const std::optional<ServerReply> failure = Send(name)) {
      ++failures_[name];
      BackOff(*failure);
      if (is_last_attempt) return;
    }
  }
}

DeliveryLog Pusher::LogOf(const std::string& name, StringView destination) const {
  const std::string prefix = absl::StrCat(destination, " ");
  DeliveryLog log{.store = [this, name, prefix](const std::string& step) {
    spool_.AddNote(name, prefix + step);
  }};
  for (StringView note : spool_.NotesOf(name)) {
    if (absl::ConsumePrefix(&note, prefix)) log.steps.emplace_back(note);
  }
  return log;
}

void Pusher::ReleaseIfAllHaveFinished(const std::string& name) {
  finished_.insert(name);
  if ((settings_.pyroscope.url.empty() || HasFinished(LogOf(name, "pyroscope"))) &&
      (settings_.otlp.url.empty() || HasFinished(LogOf(name, "otlp"))))
    spool_.MarkDone(name);
}

void Pusher::Finish(const std::string& name, const char* result) {
  LogOf(name, destination_->name()).Add(kFinishedStep);
  ReleaseIfAllHaveFinished(name);
  metrics_.CountPushedWindow(result);
  malloc_trim(0);
}

std::optional<ServerReply> Pusher::Send(const std::string& name) {
  const char* server = destination_->name();
  DeliveryLog log = LogOf(name, server);
  if (HasFinished(log)) {
    ReleaseIfAllHaveFinished(name);
    return std::nullopt;
  }
  const uint64_t now_ns = ReadClockNs(CLOCK_REALTIME);
  const bool has_expired = now_ns - std::min(now_ns, StartOfWindowFile(name).value_or(0)) >
                           destination_->oldest_accepted_ns();
  if (!std::exchange(last_had_expired_, has_expired) && has_expired) {
    LogWarning(absl::StrCat("window ", name, " is not pushed, nor any other that is older than an ",
                            "hour, since the server of --", server, " takes none of those"));
  }
  if (has_expired) {
    Finish(name, "expired");
    return std::nullopt;
  }
  absl::StatusOr<LoadedProfile> window = LoadWindow(spool_.Read(name));
  if (!window.ok()) {
    LogWarning(absl::StrCat("window ", name, " is not pushed: ", window.status().message()));
    Finish(name, "unreadable");
    return std::nullopt;
  }
  ServerReply reply = destination_->Send(std::move(window->profile), log);
  if (reply.must_be_repeated()) return reply;
  SetConfigurationError(nullptr);
  if (std::exchange(failures_in_a_row_, 0) != 0)
    LogInfo(absl::StrCat("the server of --", server, " answers again"));
  if (reply.outcome == ServerReply::kRefused) {
    LogWarning(absl::StrCat("the server of --", server, " has refused window ", name,
                            " for good: ", reply.cause, "; it stays in the spool"));
  }
  Finish(name, reply.outcome == ServerReply::kRefused ? "refused" : "delivered");
  return std::nullopt;
}

void Pusher::BackOff(const ServerReply& reply) {
  metrics_.CountPushFailure();
  const uint64_t longest_ns =
      std::clamp(settings_.interval_ns, 4 * kNsPerSecond, 60 * kNsPerSecond);
  const uint64_t ceiling_ns =
      std::min(longest_ns, kNsPerSecond << std::min(failures_in_a_row_, 6U));
  not_before_ns_ = MonotonicNs() + reply.retry_after_ns;
  next_attempt_ns_ = not_before_ns_ + ceiling_ns / 2 + random_() % (ceiling_ns / 2);
  const std::string error_before = configuration_error();
  if (reply.status != 0)
    SetConfigurationError(reply.outcome == ServerReply::kMisconfigured ? &reply : nullptr);
  const std::string error = configuration_error();
  if (std::has_single_bit(++failures_in_a_row_) || error != error_before) {
    LogWarning(absl::StrCat("cannot push to --", destination_->name(), " (attempt ",
                            failures_in_a_row_, "): ", reply.cause, "; ", error,
                            error.empty() ? "" : "; ", "windows wait in the spool"));
  }
}

}  // namespace pmuagent
