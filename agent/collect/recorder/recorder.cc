#include "agent/collect/recorder/recorder.h"

namespace pmuagent {

Recorder::Recorder(RecordedHost& host, SampleSource& source, Sandbox& sandbox,
                   const RecordOptions& options, const std::vector<Event>& events)
    : source_(source),
      builder_(host, source, sandbox, options, events),
      unwinder_("pmuagent-unwind", source.fds(), [this] { return builder_.ReadSamples(); }) {}

void Recorder::Preload(const std::vector<std::string>& paths, const std::vector<uint32_t>& pids) {
  unwinder_.PostAndWait([&] {
    builder_.loader().PreloadCommonLibraries();
    for (const std::string& path : paths) builder_.loader().Preload(path);
    builder_.PreloadRuntimes(pids);
  });
}

void Recorder::PreloadOwnCodeNear(uint64_t address) {
  unwinder_.PostAndWait([&] { builder_.loader().PreloadOwnCodeNear(address); });
}

// The unwinder's thread learns the time before it can meet the first sample.
absl::Status Recorder::Start() {
  const uint64_t start_ns = MonotonicNs();
  unwinder_.PostAndWait([&] { builder_.NoteStart(start_ns); });
  return source_.Start(start_ns);
}

void Recorder::AddSums(DrainedSums sums) {
  if (waiting_bytes_ > builder_.most_bytes()) {
    for (const auto& [key, sum, first_word, context] : sums.entries) {
      if (key.stack_id == PA_EXACT_STACK_ID) {
        dropped_exact_[key.evsel] += sum.value;
      } else if (key.evsel != PA_WAKER_EVSEL) {
        dropped_[{key.cpu, key.evsel}] += {sum.value, sum.samples};
      }
    }
    return;
  }
  waiting_bytes_ += sums.memory_bytes();
  unwinder_.Post([this, sums = std::move(sums)] {
    builder_.AddSums(sums);
    waiting_bytes_ -= sums.memory_bytes();
  });
}

absl::Status Recorder::CloseWindow(WindowHandler on_closed) {
  ASSIGN_OR_RETURN(WindowCounts counts, source_.CloseWindow(*this));
  for (const auto& [evsel, value] : std::exchange(dropped_exact_, {})) {
    if (counts.exact_lost) (*counts.exact_lost)[evsel] += value;
  }
  unwinder_.Post([this, counts = std::move(counts), dropped = std::exchange(dropped_, {}),
                  has_stopped = has_stopped_, on_closed = std::move(on_closed)]() mutable {
    const absl::Status waits = has_stopped ? absl::OkStatus() : builder_.AddOpenWaits();
    if (!waits.ok())
      counts.run.warnings.push_back(absl::StrCat("open waits are missing: ", waits.message()));
    on_closed(builder_.Close(counts, dropped));
  });
  return absl::OkStatus();
}

// Open waits are read before the source stops, because only the attached hooks can tell whether a
// thread woke while its stack was being copied.
absl::Status Recorder::Stop() {
  if (std::exchange(has_stopped_, true)) return absl::OkStatus();
  absl::Status waits;
  if (source_.follows_waits()) unwinder_.PostAndWait([&] { waits = builder_.AddOpenWaits(); });
  source_.Stop();
  // The caller may end the target next, and then its files could no longer be opened.
  unwinder_.PostAndWait([&] {
    while (builder_.ReadSamples() == 0) continue;
  });
  return waits;
}

absl::StatusOr<RawWindow> Recorder::Finish() {
  RETURN_IF_ERROR(Stop());
  absl::StatusOr<RawWindow> last;
  RETURN_IF_ERROR(CloseWindow([&](absl::StatusOr<RawWindow> closed) { last = std::move(closed); }));
  // Naming comes next, and needs memory.
  unwinder_.PostAndWait([&] { builder_.EndParser(); });
  return last;
}

}  // namespace pmuagent
