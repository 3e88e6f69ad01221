#include <csignal>
#include <random>

#include <absl/strings/str_format.h>

#include "agent/base/log.h"
#include "agent/base/output_file.h"
#include "agent/base/text.h"
#include "agent/cli/daemon_options.h"
#include "agent/cli/record_options.h"
#include "agent/cli/session.h"
#include "agent/cli/window_queue.h"
#include "agent/fleet/governor.h"
#include "agent/fleet/publisher.h"

namespace pmuagent {
namespace {

constexpr uint64_t kDaemonFrequency = 19;
constexpr char kSlowedWarning[] = "sampled less often than asked, to keep within --max-overhead";

absl::Status CheckSeesTheHost(const DaemonArguments& arguments, const Target& target) {
  constexpr ino_t kInitialPidNamespace = 0xeffffffc;
  struct stat own {};
  const bool has_target = target.command || !target.pids.empty() || !target.tids.empty() ||
                          !target.cgroup.empty() || !target.comm.empty();
  if (has_target || arguments.allow_pid_namespace || stat("/proc/self/ns/pid", &own) != 0 ||
      own.st_ino == kInitialPidNamespace)
    return absl::OkStatus();
  return UsageError(
      "this is a pid namespace, so the daemon would see only what runs in it; give the pod hostPID "
      "or the container --pid=host --cgroupns=host, or pass --allow-pid-namespace");
}

class Daemon {
 public:
  Daemon(const FleetSettings& settings, uint64_t frequency, Session& session, Publisher& publisher)
      : settings_(settings),
        session_(session),
        source_(session.source()),
        publisher_(publisher),
        windows_(session, publisher),
        // At the slowest, a frequency still gives a sample a second.
        governor_(settings.most_overhead * static_cast<double>(sysconf(_SC_NPROCESSORS_ONLN)),
                  frequency != 0 ? frequency : 1 << 16) {}

  absl::StatusOr<int> Run() {
    RETURN_IF_ERROR(session_.Start());
    looked_ns_ = MonotonicNs();
    spent_ns_ = SpentNs();
    // So that hosts which start together do not push together.
    std::random_device random;
    const uint64_t shortest_ns = std::max(settings_.interval_ns / 4, session_.round_ns());
    uint64_t window_end_ns =
        looked_ns_ + std::uniform_int_distribution(shortest_ns, settings_.interval_ns)(random);
    for (;;) {
      ASSIGN_OR_RETURN(const bool has_ended,
                       session_.RunUntil(std::min(window_end_ns, looked_ns_ + kNsPerSecond)));
      if (has_ended || !session_.sandbox().CheckAlive().ok()) break;
      if (const uint64_t now_ns = MonotonicNs(); now_ns >= window_end_ns) {
        RETURN_IF_ERROR(windows_.CloseWindow());
        if (slowdown_ > 1) windows_.Warn(kSlowedWarning);
        // After a late close, what is left of the interval may be too short to measure.
        const uint64_t earliest_ns = std::max(MonotonicNs(), now_ns + settings_.interval_ns / 4);
        while (window_end_ns <= earliest_ns) window_end_ns += settings_.interval_ns;
      }
      RETURN_IF_ERROR(windows_.status());
      RETURN_IF_ERROR(KeepToBudget());
    }
    ASSIGN_OR_RETURN(const int status, session_.Stop());
    RETURN_IF_ERROR(windows_.Finish());
    RETURN_IF_ERROR(session_.sandbox().CheckAlive());
    return status;
  }

 private:
  uint64_t SpentNs() const {
    return ReadClockNs(CLOCK_PROCESS_CPUTIME_ID) + session_.sandbox().cpu_ns() + source_.bpf_ns();
  }

  absl::Status KeepToBudget() {
    const uint64_t elapsed_ns = MonotonicNs() - looked_ns_;
    const uint64_t spent_ns = SpentNs() - spent_ns_;
    looked_ns_ += elapsed_ns;
    spent_ns_ += spent_ns;
    const uint32_t before =
        std::exchange(slowdown_, governor_.Update(static_cast<double>(elapsed_ns) / 1e9,
                                                  static_cast<double>(spent_ns) / 1e9));
    publisher_.NoteOverhead({source_.bpf_ns(), session_.sandbox().cpu_ns(), slowdown_});
    if (!windows_.is_stalled()) publisher_.NoteAlive();
    if (slowdown_ == before) return absl::OkStatus();
    windows_.Warn(kSlowedWarning);
    const std::string rate =
        slowdown_ == 1 ? "as asked" : absl::StrCat("1/", slowdown_, " of what was asked");
    if (slowdown_ > before) {
      LogWarning(absl::StrFormat(
          "the overhead has passed --max-overhead %g%%; lowering the sampling frequency to %s",
          100 * settings_.most_overhead, rate));
    } else {
      LogInfo("the overhead has fallen; the sampling frequency is now " + rate);
    }
    return source_.SetSlowdown(slowdown_);
  }

  const FleetSettings& settings_;
  Session& session_;
  LiveSource& source_;
  Publisher& publisher_;
  WindowQueue windows_;
  Governor governor_;
  uint32_t slowdown_ = 1;
  uint64_t looked_ns_ = 0;
  uint64_t spent_ns_ = 0;
};

}  // namespace

absl::StatusOr<int> RunDaemon(DaemonArguments arguments) {
  RecordArguments& record = arguments.record;
  if (!record.frequency && !record.period) record.frequency = absl::StrCat(kDaemonFrequency);
  ASSIGN_OR_RETURN(const FleetSettings settings, ToFleetSettings(arguments));
  ASSIGN_OR_RETURN(RecordOptions options, ToRecordOptions(record, {}, {{Format::kPprof}}));
  options.naming.source_lines = arguments.source_lines;
  options.window_ns = settings.interval_ns;
  ASSIGN_OR_RETURN(const std::unique_ptr<Session> session, Session::Plan(record, options));
  if (arguments.check_config) {
    RETURN_IF_ERROR(WriteStdout("The configuration is valid.\n"));
    return 0;
  }
  RETURN_IF_ERROR(CheckSeesTheHost(arguments, options.target));
  ASSIGN_OR_RETURN(std::unique_ptr<Spool> spool, Spool::Open(settings.spool));
  RETURN_IF_ERROR(session->Open(false));
  // None of these is a reason to lose the open window.
  for (const int signal : {SIGPIPE, SIGHUP, SIGXFSZ}) std::signal(signal, SIG_IGN);
  ASSIGN_OR_RETURN(const std::unique_ptr<Publisher> publisher,
                   Publisher::Start(settings, std::move(spool), session->source().events()));
  LogInfo(absl::StrFormat("profiling %s, %s; a window every %g s goes to %s",
                          DescribeTarget(record, options), DescribeSampling(options.sampling),
                          static_cast<double>(settings.interval_ns) / 1e9, settings.spool.folder));
  return Daemon(settings, options.sampling.period != 0 ? 0 : options.sampling.frequency, *session,
                *publisher)
      .Run();
}

}  // namespace pmuagent
