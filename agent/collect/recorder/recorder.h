// One recording: it joins a source of samples to the unwinder's thread, and yields RawWindows. The
// caller's thread is the collecting thread. It calls Start, then Run and CloseWindow as often as it
// likes, and then Finish.
#pragma once

#include <atomic>
#include <functional>

#include "agent/base/task_thread.h"
#include "agent/collect/recorder/window_builder.h"

namespace pmuagent {

class Recorder : private SumSink {
 public:
  // It is called on the unwinder's thread, and must not keep that waiting.
  using WindowHandler = std::function<void(absl::StatusOr<RawWindow>)>;

  // All but the options must outlive the recorder and its windows.
  Recorder(RecordedHost& host, SampleSource& source, Sandbox& sandbox, const RecordOptions& options,
           const std::vector<Event>& events);

  // Loads the unwind rules of these files, and of the C library, ahead of their first samples. It
  // also looks into the interpreters that these processes run.
  void Preload(const std::vector<std::string>& paths, const std::vector<uint32_t>& pids = {});
  // Preload takes only the start of a large file. This takes the agent's own code near an address.
  void PreloadOwnCodeNear(uint64_t address);

  absl::Status Start();
  // Collects until that time, or until one of `stop_fds` is readable.
  absl::Status Run(uint64_t until_ns, const std::vector<int>& stop_fds) {
    return source_.Run(until_ns, stop_fds, *this);
  }
  // Ends the open window now, and returns at once. The counters go on.
  absl::Status CloseWindow(WindowHandler on_closed);
  // Stops the counters. It may be called again.
  absl::Status Stop();
  // Stops, and waits for the last window.
  absl::StatusOr<RawWindow> Finish();

  uint64_t samples_finished() const { return builder_.samples_finished(); }

 private:
  void AddSums(DrainedSums sums) override;
  bool wants_sums_soon() const override { return builder_.wants_sums_soon(); }

  SampleSource& source_;
  WindowBuilder builder_;
  bool has_stopped_ = false;
  // The sums that wait for the unwinder's thread take at most as much memory as a window may.
  // Beyond that only their weights are kept, and become [lost].
  std::atomic<uint64_t> waiting_bytes_ = 0;
  DroppedSums dropped_;
  std::map<EvselId, uint64_t> dropped_exact_;
  TaskThread unwinder_;  // It comes last, so that it ends before what it uses.
};

}  // namespace pmuagent
