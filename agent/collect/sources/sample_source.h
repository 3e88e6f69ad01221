// Where a recording's samples come from. BpfSource has them from BPF on this host, and ReplaySource
// from a capture. Every source feeds the same unwinder, names and books, through a Recorder.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "agent/collect/kernel/sum_tables.h"
#include "agent/collect/kernel/unwind_tables.h"
#include "agent/collect/perf/side_band_records.h"
#include "agent/collect/sources/caveats.h"
#include "agent/profile/model/scaling.h"
#include "agent/target/sandbox/target_reader.h"
#include "agent/target/symbols/kernel_names.h"
#include "agent/target/unwind/stack_copy.h"
#include "pmuagent/allocations.h"

namespace pmuagent {

// What the counters say of a window that has just closed.
struct WindowCounts {
  Profile run;          // Its times, hosts, warnings, and the events with their books.
  uint64_t end_ns = 0;  // On the samples' clock.
  Scaling scaling;
  std::optional<std::map<EvselId, uint64_t>> exact_lost;
  std::set<EvselId> events_with_hooks;
  std::map<uint64_t, uint64_t> own_kernel_code;
  LimitsMet limits;
  std::vector<pa_live_block> live_blocks;
};

// Takes the samples that a source has unwound and added up by itself, on the collecting thread.
class SumSink {
 public:
  virtual ~SumSink() = default;
  virtual void AddSums(DrainedSums sums) = 0;
  // Whether sums should come four times a second, and not only when the source's tables fill.
  virtual bool wants_sums_soon() const = 0;
};

// Takes all else, on the unwinder's thread.
class SampleSink {
 public:
  virtual ~SampleSink() = default;
  // The sample may have its first frames already. The rest is in its registers and the copy.
  virtual void AddSample(const pa_sample& sample, const StackCopy& copy) = 0;
  // Likewise, for time off the CPU that no counter has counted yet.
  virtual void AddOpenWait(const pa_sample& sample, const StackCopy& copy) = 0;
  // Reads them from the sample's thread, which is blocked.
  virtual void AddInterpretedFrames(pa_sample& sample) = 0;
  virtual void AddRuntimeMessage(uint64_t kind, StringView message) = 0;
};

// Gives a message in the format of pmuagent/samples.h to the sink. Returns a sample's time, or else
// 0.
uint64_t DeliverMessage(StringView message, SampleSink& sink);

class SampleSource {
 public:
  virtual ~SampleSource() = default;

  // These are called on the collecting thread, and none of them waits for a target's files.
  virtual absl::Status Start(uint64_t timeline_start_ns) = 0;
  // Collects until that time, or until one of `stop_fds` is readable.
  virtual absl::Status Run(uint64_t until_ns, const std::vector<int>& stop_fds, SumSink& sink) = 0;
  virtual void Stop() = 0;
  virtual bool follows_waits() const { return false; }
  // Gives the sink its remaining sums, and returns the counts since the last call.
  virtual absl::StatusOr<WindowCounts> CloseWindow(SumSink& sink) = 0;

  // These are called on the unwinder's thread. It sleeps until one of the descriptors is readable.
  virtual std::vector<int> fds() const = 0;
  // Delivers samples until there are no more, or until it has delivered one from after `until_ns`,
  // or for a short while. Returns whether there may be more from before that time.
  virtual bool ReadSamples(SampleSink& sink, uint64_t until_ns) = 0;
  virtual absl::Status ReadOpenWaits(SampleSink& /*sink*/, TargetReader& /*reader*/) {
    return absl::OkStatus();
  }
  // The forks, execs and mmaps so far, in the order of their times.
  virtual std::vector<SideBandRecord> TakeRecords() = 0;
  // Where to put rules, if the source can unwind by itself.
  virtual const UnwindTables* unwind_tables() const { return nullptr; }
  virtual KernelNames NamesOfKernel(const std::vector<TransientKernelCode>& /*transient*/) const {
    return {};
  }
};

}  // namespace pmuagent
