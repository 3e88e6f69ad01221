// Counts for a target that no perf event can follow: a cgroup, threads of one name, or the host.
// The events count on each CPU, and BPF divides their counts among the tasks at every context
// switch.
#pragma once

#include "agent/collect/sources/bpf_source.h"
#include "agent/collect/stat/counting.h"

namespace pmuagent {

class SliceCounters : public Counting, private SumSink {
 public:
  static absl::StatusOr<std::unique_ptr<Counting>> Open(const RecordedHost& host, const Plan& plan,
                                                        RecordOptions options);

  std::vector<std::string> warnings() const override { return source_->warnings(); }
  absl::Status Start() override { return source_->Start(0); }
  absl::Status Run(uint64_t until_ns, const std::vector<int>& stop_fds) override {
    return source_->Run(until_ns, stop_fds, *this);
  }
  void Stop() override { source_->Stop(); }
  absl::StatusOr<std::vector<Event>> Read() override;

 private:
  SliceCounters() = default;
  // BPF keeps only totals, so there are no sums.
  void AddSums(DrainedSums /*sums*/) override {}
  bool wants_sums_soon() const override { return false; }

  std::unique_ptr<Sandbox> sandbox_;  // Probed binaries are read in it.
  std::unique_ptr<BpfSource> source_;
};

}  // namespace pmuagent
