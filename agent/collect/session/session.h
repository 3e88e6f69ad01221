// One recording, from the opening of its events to the naming of its windows. It owns COMMAND, the
// sandbox, the source and the recorder. The main thread calls it, except for Name and LogNew.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "agent/collect/recorder/live_recording.h"
#include "agent/collect/session/lifetime.h"
#include "agent/collect/session/planned_run.h"
#include "agent/collect/symbolize/file_namer.h"

namespace pmuagent {

// What the runs of a repeated COMMAND share.
struct Runs {
  Inheritance inheritance;
  std::set<std::string> logged;
};

class Session {
 public:
  explicit Session(std::unique_ptr<PlannedRun> run,
                   std::shared_ptr<Runs> runs = std::make_shared<Runs>())
      : run_(std::move(run)), runs_(std::move(runs)) {}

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

  bool was_stopped() { return lifetime_.was_stopped(); }
  const PlannedRun& run() const { return *run_; }
  const std::vector<Metric>& metrics() const { return run_->events.metrics; }
  LiveSource& source() { return *live_.source; }
  const Sandbox& sandbox() const { return *live_.sandbox; }
  Recorder& recorder() { return *live_.recorder; }

 private:
  const RecordOptions& options() const { return run_->request.options; }

  const std::unique_ptr<PlannedRun> run_;
  const std::shared_ptr<Runs> runs_;
  Lifetime lifetime_;
  LiveRecording live_;
  std::optional<FileNamer> namer_;
  bool has_preloaded_ = false;
};

}  // namespace pmuagent
