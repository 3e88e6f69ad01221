// Sets a recording up for `record`, `trace` and `daemon`: the plan, COMMAND, the sandbox, the
// source and the recorder. It also knows what ends the run: the duration, COMMAND, the target's
// last process, or a signal. The main thread calls it, except for Name and LogNew.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "agent/cli/child_command.h"
#include "agent/cli/commands.h"
#include "agent/cli/described_host.h"
#include "agent/cli/planned_events.h"
#include "agent/cli/stop_signals.h"
#include "agent/record/live_recording.h"
#include "agent/symbolize/file_namer.h"

namespace pmuagent {

// What the runs of a repeated COMMAND share.
struct Runs {
  Inheritance inheritance;
  std::set<std::string> logged;
};

class Session {
 public:
  // Needs no privilege. The arguments must outlive the session.
  static absl::StatusOr<std::unique_ptr<Session>> Plan(
      const RecordArguments& arguments, const RecordOptions& options,
      std::shared_ptr<Runs> runs = std::make_shared<Runs>());

  // Blocks the signals that end a run for good, so it comes before any thread. Logs what had to
  // change. A session that is to follow `running` shares its sandbox, and may be opened later.
  absl::Status Open(bool stdout_is_data, const Session* running = nullptr);
  // Does ahead of Start what would delay it.
  void Preload();
  absl::Status Start();
  // Returns whether the run has ended.
  absl::StatusOr<bool> RunUntil(uint64_t time_ns);
  // Returns COMMAND's status, or 0.
  absl::StatusOr<int> Stop();

  // Makes a profile of a closed window, and logs those of its warnings that are new. It may wait
  // for files. Any one thread may call it.
  Profile Name(RawWindow window, const std::vector<std::string>& more_warnings = {});
  void LogNew(const std::vector<std::string>& warnings);

  bool was_stopped() { return signals_.HaveCome(); }
  const std::vector<Metric>& metrics() const { return planned_.metrics; }
  const pmuagent::Plan& plan() const { return planned_.plan; }
  LiveSource& source() { return *live_.source; }
  const Sandbox& sandbox() const { return *live_.sandbox; }
  Recorder& recorder() { return *live_.recorder; }
  // How long it takes until each group has had its turn; 0 if none has to wait.
  uint64_t round_ns() const { return round_ns_; }
  std::optional<uint64_t> duration_ns() const { return duration_ns_; }

 private:
  Session(const RecordArguments& arguments, RecordOptions options, DescribedHost host)
      : arguments_(arguments), options_(std::move(options)), host_(std::move(host)) {}

  const RecordArguments& arguments_;
  RecordOptions options_;
  const DescribedHost host_;
  std::optional<RecordedHost> recorded_;
  PlannedEvents planned_;
  std::optional<uint64_t> duration_ns_;
  uint64_t round_ns_ = 0;
  std::unique_ptr<ChildCommand> command_;
  StopSignals signals_;
  LiveRecording live_;
  std::optional<FileNamer> namer_;
  bool has_preloaded_ = false;
  std::shared_ptr<Runs> runs_;
};

}  // namespace pmuagent
