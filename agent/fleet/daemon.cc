#include "agent/fleet/daemon.h"

#include <sys/stat.h>

#include <csignal>
#include <random>

#include <absl/strings/str_format.h>

#include "agent/base/log.h"
#include "agent/base/text.h"
#include "agent/collect/perf/host_checks.h"
#include "agent/fleet/governor.h"
#include "agent/fleet/service_manager.h"
#include "agent/fleet/window_queue.h"
#include "agent/profile/model/names.h"
#include "agent/target/elf/debuginfod.h"

namespace pmuagent {
namespace {

constexpr char kSlowedWarning[] = "sampled less often than asked, to keep within --max-overhead";

sigset_t OnlyHangUp() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGHUP);
  return signals;
}

bool TakeHangUp() {
  const sigset_t signals = OnlyHangUp();
  const timespec no_wait{};
  return sigtimedwait(&signals, nullptr, &no_wait) == SIGHUP;
}

struct DaemonPlan : DaemonRequest {
  std::unique_ptr<Session> session;  // It is not open yet.
};

absl::StatusOr<std::shared_ptr<DaemonPlan>> PlanDaemon(DaemonRequest request) {
  ASSIGN_OR_RETURN(std::unique_ptr<PlannedRun> planned, PlannedRun::Of(request.run));
  RETURN_IF_ERROR(planned->CheckFitsWindow(request.settings.interval_ns));
  return std::make_shared<DaemonPlan>(
      DaemonPlan{std::move(request), std::make_unique<Session>(std::move(planned))});
}

// Refuses to profile a pid namespace as if it were the host.
absl::Status CheckSeesTheHost(const DaemonPlan& plan) {
  constexpr ino_t kInitialPidNamespace = 0xeffffffc;
  struct stat own {};
  if (!plan.run.options.target.IsWholeHost() || plan.allows_pid_namespace ||
      stat("/proc/self/ns/pid", &own) != 0 || own.st_ino == kInitialPidNamespace)
    return absl::OkStatus();
  return UsageError(
      "this is a pid namespace, so the daemon would see only what runs in it; give the pod hostPID "
      "or the container --pid=host --cgroupns=host, or pass --allow-pid-namespace");
}

std::string DescribeDaemon(const DaemonPlan& plan) {
  const std::string sampling =
      DescribeSampling(plan.session->run().events.plan, plan.run.options.counters.sampling);
  return absl::StrFormat("profiling %s%s%s; a window every %g s goes to %s",
                         NameOf(SubjectOf(plan.run)), sampling.empty() ? "" : ", ", sampling,
                         static_cast<double>(plan.settings.interval_ns) / 1e9,
                         plan.settings.spool.folder);
}

using ReadRequest = std::function<absl::StatusOr<DaemonRequest>()>;

class Daemon {
 public:
  Daemon(std::shared_ptr<DaemonPlan> plan, const ReadRequest& read_request)
      : read_request_(read_request), recording_(plan), latest_(std::move(plan)) {}

  absl::StatusOr<int> Run() {
    RETURN_IF_ERROR(Open());
    RETURN_IF_ERROR(session().Start());
    BeginBudget();
    BeginWindows();
    manager_.Notify("READY=1\nSTATUS=" + Status());
    // The open window is stored, whatever has failed.
    absl::Status failure = RunWindows();
    manager_.Notify("STOPPING=1");
    const absl::StatusOr<int> status = session().Stop();
    failure.Update(status.status());
    const absl::Status stored = windows_->Finish();
    failure.Update(publisher_->Finish());
    failure.Update(stored);
    failure.Update(session().sandbox().CheckAlive());
    return failure.ok() ? status : failure;
  }

 private:
  absl::Status RunWindows() {
    for (;;) {
      ASSIGN_OR_RETURN(const bool has_ended,
                       session().RunUntil(std::min(window_end_ns_, looked_ns_ + kNsPerSecond)));
      if (has_ended || !session().sandbox().CheckAlive().ok()) return absl::OkStatus();
      if (MonotonicNs() >= window_end_ns_) RETURN_IF_ERROR(CloseWindow());
      RETURN_IF_ERROR(windows_->status());
      RETURN_IF_ERROR(KeepToBudget());
      // A COMMAND could not be handed to another recording.
      if (!windows_->is_stalled() && !latest_->run.has_command() && TakeHangUp())
        RETURN_IF_ERROR(Reload());
      manager_.Notify("WATCHDOG=1\nSTATUS=" + Status());
    }
  }

  Session& session() const { return *recording_->session; }
  const FleetSettings& settings() const { return latest_->settings; }

  absl::Status Open() {
    RETURN_IF_ERROR(CheckSeesTheHost(*latest_));
    ASSIGN_OR_RETURN(std::unique_ptr<Spool> spool, Spool::Open(settings().spool));
    const sigset_t hang_up = OnlyHangUp();
    sigprocmask(SIG_BLOCK, &hang_up, nullptr);
    RETURN_IF_ERROR(session().Open(false));
    ASSIGN_OR_RETURN(publisher_, Publisher::Start(settings(), std::move(spool)));
    windows_.emplace(session(), *publisher_);
    return absl::OkStatus();
  }

  // At the slowest, a frequency still gives a sample a second.
  void BeginBudget() {
    const Sampling& sampling = latest_->run.options.counters.sampling;
    governor_.emplace(settings().most_overhead * static_cast<double>(sysconf(_SC_NPROCESSORS_ONLN)),
                      sampling.period == 0 ? sampling.frequency : 1 << 16);
    slowdown_ = 1;
  }

  // The first window has a random length, so that hosts which start together do not push together.
  void BeginWindows() {
    publisher_->DescribeRecording(session().source().events(), session().source().uses_bpf());
    if (latest_->run.naming.debuginfod)
      FetchDebugFilesInBackground(settings().spool.folder + "/.debuginfod",
                                  settings().debuginfod_bytes);
    looked_ns_ = MonotonicNs();
    spent_ns_ = SpentNs();
    std::random_device random;
    const uint64_t shortest_ns = std::max(settings().interval_ns / 4, session().run().RoundNs());
    window_end_ns_ =
        looked_ns_ + std::uniform_int_distribution(shortest_ns, settings().interval_ns)(random);
    LogInfo(DescribeDaemon(*latest_));
  }

  absl::Status CloseWindow() {
    RETURN_IF_ERROR(windows_->CloseWindow());
    if (slowdown_ > 1) windows_->Warn(kSlowedWarning);
    // After a late close, what is left of the interval may be too short to measure.
    const uint64_t earliest_ns = MonotonicNs() + settings().interval_ns / 4;
    while (window_end_ns_ <= earliest_ns) window_end_ns_ += settings().interval_ns;
    return absl::OkStatus();
  }

  std::string Status() const {
    std::string problem = publisher_->configuration_error();
    if (problem.empty()) problem = reload_error_;
    return Printable(problem.empty() ? DescribeDaemon(*latest_) : problem);
  }

  // Does all of a reload that can fail, and changes nothing that runs.
  absl::StatusOr<std::shared_ptr<DaemonPlan>> PrepareReload() {
    ASSIGN_OR_RETURN(DaemonRequest request, read_request_());
    ASSIGN_OR_RETURN(std::shared_ptr<DaemonPlan> plan, PlanDaemon(std::move(request)));
    RETURN_IF_ERROR(CheckSeesTheHost(*plan));
    if (plan->settings.spool.folder != settings().spool.folder)
      return Failure("a reload cannot move the spool; restart the daemon instead");
    // A template that has failed, or a full disk, leaves an empty file.
    if (plan->run.options.target.IsWholeHost() && !latest_->run.options.target.IsWholeHost())
      return Failure(
          "the file no longer names a target; to profile the whole host, restart the daemon");
    if (plan->run != recording_->run) {
      RETURN_IF_ERROR(plan->session->Open(false, &session()));
      plan->session->Preload();
    }
    RETURN_IF_ERROR(publisher_->Listen(plan->settings.listen));
    return plan;
  }

  // The open window is stored under the old settings. The counters go on unless theirs have
  // changed, and stay slowed down unless the budget has changed.
  absl::Status Reload() {
    const absl::StatusOr<std::shared_ptr<DaemonPlan>> plan = PrepareReload();
    publisher_->NoteReload(plan.ok());
    reload_error_ =
        plan.ok() ? "" : absl::StrCat("the old configuration stays: ", plan.status().message());
    if (!plan.ok()) {
      LogError(reload_error_);
      return absl::OkStatus();
    }
    LogInfo("the configuration is reloaded");
    const bool keeps_counters = (*plan)->run == recording_->run;
    const bool keeps_budget =
        keeps_counters && (*plan)->settings.most_overhead == settings().most_overhead;
    if (keeps_counters) {
      if (!keeps_budget && std::exchange(slowdown_, 1) > 1)
        RETURN_IF_ERROR(session().source().SetSlowdown(1));
      PublishOverhead();  // Storing the open window can take a while.
      RETURN_IF_ERROR(CloseWindow());
      windows_->WaitUntilEmpty();
    } else {
      RETURN_IF_ERROR(session().Stop().status());
      RETURN_IF_ERROR((*plan)->session->Start());
      RETURN_IF_ERROR(windows_->Finish());
      earlier_bpf_ns_ += session().source().bpf_ns();
      windows_.emplace(*(*plan)->session, *publisher_);
      recording_ = *plan;
    }
    latest_ = *plan;
    publisher_->Reconfigure(settings());
    if (!keeps_budget) BeginBudget();
    PublishOverhead();
    BeginWindows();
    return absl::OkStatus();
  }

  uint64_t BpfNs() const { return earlier_bpf_ns_ + session().source().bpf_ns(); }
  uint64_t SpentNs() const {
    return ReadClockNs(CLOCK_PROCESS_CPUTIME_ID) + session().sandbox().cpu_ns() + BpfNs();
  }

  void PublishOverhead() {
    publisher_->NoteOverhead({BpfNs(), session().sandbox().cpu_ns(), slowdown_});
  }

  absl::Status KeepToBudget() {
    const uint64_t elapsed_ns = MonotonicNs() - looked_ns_;
    const uint64_t spent_ns = SpentNs() - spent_ns_;
    looked_ns_ += elapsed_ns;
    spent_ns_ += spent_ns;
    const uint32_t before =
        std::exchange(slowdown_, governor_->Update(static_cast<double>(elapsed_ns) / 1e9,
                                                   static_cast<double>(spent_ns) / 1e9));
    PublishOverhead();
    if (!windows_->is_stalled()) publisher_->NoteAlive();
    if (slowdown_ == before) return absl::OkStatus();
    windows_->Warn(kSlowedWarning);
    const std::string rate =
        slowdown_ == 1 ? "as asked" : absl::StrCat("1/", slowdown_, " of what was asked");
    if (slowdown_ > before) {
      LogWarning(absl::StrFormat(
          "the overhead has passed --max-overhead %g%%; lowering the sampling frequency to %s",
          100 * settings().most_overhead, rate));
    } else {
      LogInfo("the overhead has fallen; the sampling frequency is now " + rate);
    }
    return session().source().SetSlowdown(slowdown_);
  }

  const ServiceManager manager_;
  const ReadRequest& read_request_;
  std::shared_ptr<DaemonPlan> recording_;  // The plan whose session runs.
  std::shared_ptr<DaemonPlan> latest_;
  std::unique_ptr<Publisher> publisher_;
  std::optional<WindowQueue> windows_;
  std::optional<Governor> governor_;
  std::string reload_error_;
  uint32_t slowdown_ = 1;
  uint64_t window_end_ns_ = 0;
  uint64_t looked_ns_ = 0;
  uint64_t spent_ns_ = 0;
  uint64_t earlier_bpf_ns_ = 0;
};

}  // namespace

absl::StatusOr<int> ProfileForEver(DaemonRequest request, const ReadRequest& read_again) {
  ASSIGN_OR_RETURN(std::shared_ptr<DaemonPlan> plan, PlanDaemon(std::move(request)));
  return Daemon(std::move(plan), read_again).Run();
}

absl::StatusOr<bool> CheckDaemon(DaemonRequest request) {
  ASSIGN_OR_RETURN(const std::shared_ptr<DaemonPlan> plan, PlanDaemon(std::move(request)));
  const absl::Status opened = plan->session->Open(false);
  if (!opened.ok() && geteuid() != 0 && !CheckPrivilege().ok()) {
    LogWarning(absl::StrCat("the events have not been tried: ", CauseOf(opened),
                            "; check again with sudo"));
    return false;
  }
  RETURN_IF_ERROR(opened);
  RETURN_IF_ERROR(Spool::Check(plan->settings.spool));
  // The running daemon may have the port, so only the address is tried.
  if (const std::string& address = plan->settings.listen; !address.empty())
    RETURN_IF_ERROR(StatusServer::Start(address.substr(0, address.rfind(':')) + ":0", {}).status());
  return true;
}

}  // namespace pmuagent
