#include <deque>

#include "agent/base/task_thread.h"
#include "agent/base/text.h"
#include "agent/cli/record_options.h"
#include "agent/cli/terminal.h"
#include "agent/collect/session/session.h"
#include "agent/profile/model/merge.h"

namespace pmuagent {
namespace {

constexpr size_t kWindowsShown = 5;

// The main thread collects. One thread names the windows and another draws, so that neither a slow
// file nor a stopped terminal holds the others up.
class Top {
 public:
  Top(Session& session, View view) : session_(session), view_(std::move(view)) {}

  absl::StatusOr<int> Run(uint64_t interval_ns) {
    constexpr uint64_t kLongestWaitNs = 100 * kNsPerMs;
    RETURN_IF_ERROR(session_.Start());
    std::jthread screen([this](const std::stop_token& stop) { RunScreen(stop); });
    for (uint64_t due_ns = MonotonicNs() + interval_ns; !has_ended_;) {
      ASSIGN_OR_RETURN(const bool has_ended,
                       session_.RunUntil(std::min(due_ns, MonotonicNs() + kLongestWaitNs)));
      if (has_ended) break;
      if (MonotonicNs() < due_ns || is_naming_) continue;
      due_ns = MonotonicNs() + interval_ns;
      RETURN_IF_ERROR(CloseWindow());
    }
    screen.request_stop();
    screen.join();
    ASSIGN_OR_RETURN(const int status, session_.Stop());
    const std::lock_guard lock(mutex_);
    RETURN_IF_ERROR(failure_);
    return status;
  }

  ~Top() { is_naming_.wait(true); }
  Top(const Top&) = delete;
  Top& operator=(const Top&) = delete;

 private:
  absl::Status CloseWindow() {
    is_naming_ = true;
    absl::Status status = session_.recorder().CloseWindow([this](absl::StatusOr<RawWindow> closed) {
      auto window = std::make_shared<absl::StatusOr<RawWindow>>(std::move(closed));
      symbolizer_.Post([this, window] {
        window->ok() ? AddWindow(session_.Name(*std::move(*window))) : Fail(window->status());
        is_naming_ = false;
        is_naming_.notify_all();
      });
    });
    if (!status.ok()) is_naming_ = false;
    return status;
  }

  void AddWindow(Profile window) {
    windows_.push_back(std::move(window));
    if (windows_.size() > kWindowsShown) windows_.pop_front();
    Merger merger;
    for (const Profile& one : windows_) merger.Add(one).IgnoreError();
    Profile merged = std::move(merger).Finish();
    const std::lock_guard lock(mutex_);
    latest_ = std::move(merged);
  }

  void Fail(const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    failure_.Update(status);
    has_ended_ = true;
  }

  std::optional<Profile> TakeLatest() {
    const std::lock_guard lock(mutex_);
    return std::exchange(latest_, std::nullopt);
  }

  void RunScreen(const std::stop_token& stop) {
    const absl::StatusOr<std::unique_ptr<Terminal>> terminal = Terminal::Open();
    if (!terminal.ok()) return Fail(terminal.status());
    TopScreen screen(view_);
    for (bool has_changed = true; !stop.stop_requested() && !screen.wants_to_quit();) {
      std::optional<Profile> profile = TakeLatest();
      has_changed |= profile.has_value();
      if (profile) screen.Show(*std::move(profile));
      if (has_changed) Terminal::Draw(screen);
      has_changed = Terminal::PassKey(screen);
    }
    has_ended_ = true;
  }

  Session& session_;
  const View view_;
  std::deque<Profile> windows_;  // Only the symbolizer's thread uses these.
  std::atomic<bool> is_naming_ = false;
  std::atomic<bool> has_ended_ = false;
  std::mutex mutex_;
  std::optional<Profile> latest_;
  absl::Status failure_;
  TaskThread symbolizer_{"pmuagent-names"};
};

}  // namespace

absl::StatusOr<int> RunTop(const TopArguments& arguments) {
  const RecordArguments& record = arguments.record;
  if (isatty(STDIN_FILENO) == 0 || isatty(STDOUT_FILENO) == 0)
    return UsageError("top needs a terminal; for a pipe or a file, use `pmuagent --duration 5`");
  ASSIGN_OR_RETURN(View view, ToView(record.show));
  if (record.options.stacks.data_addresses) SortByData(record.show, view);
  view.inlined_calls = false;
  ASSIGN_OR_RETURN(RunRequest request, ToRunRequest(record, view, {{Format::kText}}));
  request.options.has_windows = request.options.capacities.is_frugal = true;
  ASSIGN_OR_RETURN(const uint64_t interval_ns, ParseDurationNs(arguments.interval));
  ASSIGN_OR_RETURN(std::unique_ptr<PlannedRun> planned, PlannedRun::Of(std::move(request)));
  RETURN_IF_ERROR(planned->CheckFitsWindow(interval_ns));
  Session session(std::move(planned));
  RETURN_IF_ERROR(session.Open(false));
  ASSIGN_OR_RETURN(view.value,
                   ChooseValue(session.source().events(), record.show.value, session.metrics()));
  if (view.value.ids.empty())
    return UsageError(
        "these events are only counted and have no stacks; use `pmuagent stat -I 1s`");
  return Top(session, view).Run(interval_ns);
}

}  // namespace pmuagent
