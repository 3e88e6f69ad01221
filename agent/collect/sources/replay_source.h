// A source that plays back captured samples: their registers, copies of their stacks, and the
// mappings of their process. It needs no privilege, so tests run the whole recorder with it.
// CONTRIBUTING.md says how to make a capture.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "agent/collect/sources/sample_source.h"

namespace pmuagent {

class ReplaySource : public SampleSource {
 public:
  // `capture` is JSON. The paths in it are relative to `folder`.
  static absl::StatusOr<std::unique_ptr<ReplaySource>> Parse(StringView capture,
                                                             const std::string& folder);

  absl::Status Start(uint64_t /*timeline_start_ns*/) override { return absl::OkStatus(); }
  // Each call releases all of the samples once more.
  absl::Status Run(uint64_t until_ns, const std::vector<int>& stop_fds, SumSink& sink) override;
  void Stop() override {}
  absl::StatusOr<WindowCounts> CloseWindow(SumSink& sink) override;

  std::vector<int> fds() const override { return {}; }
  bool ReadSamples(SampleSink& sink, uint64_t until_ns) override;
  std::vector<SideBandRecord> TakeRecords() override { return std::exchange(records_, {}); }

 private:
  ReplaySource() = default;

  std::string event_;
  std::vector<SideBandRecord> records_;
  std::vector<std::string> messages_;
  uint64_t weight_ = 0;  // Of all the samples.
  // A round's number serves as the time of its samples.
  std::atomic<uint64_t> released_rounds_ = 0;
  uint64_t closed_rounds_ = 0;
  uint64_t delivered_rounds_ = 0;
};

}  // namespace pmuagent
