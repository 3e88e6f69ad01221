// The ring buffers into which the kernel writes samples when there is no BPF, one for each CPU. It
// says how an event has to be opened for that, and works out what each sample stands for. It runs
// on the collecting thread.
#pragma once

#include <functional>
#include <map>

#include <absl/container/flat_hash_map.h>

#include "agent/collect/perf/perf_event.h"
#include "agent/collect/perf/perf_ring.h"
#include "agent/collect/perf/sample_record.h"
#include "agent/collect/perf/throttles.h"
#include "pmuagent/samples.h"

namespace pmuagent {

// A sample's views are valid only while it is being visited.
struct WeighedSample {
  const Evsel& trigger;
  PerfSample fields;
  std::vector<pa_delta> deltas;  // Those of the members that it has read come after its own.
  bool stack_is_partial = false;
  bool was_throttled = false;  // The kernel has stopped its counter at this overflow.
};

class SampleRings {
 public:
  // `options` must outlive it.
  SampleRings(const RecordOptions& options, bool takes_cgroups)
      : options_(options), takes_cgroups_(takes_cgroups) {}

  // The rings are as large as this user may lock in memory, up to what the options ask for.
  absl::Status Open(const CpuMap& cpus);
  // Whether a sample can have its group's counts although the events are inherited.
  static bool CanReadInheritedGroups();
  void ReadNoGroups() { reads_groups_ = false; }

  perf_event_attr SamplingAttrOf(const Group& group, const Evsel& member) const;
  std::vector<perf_event_attr> RungsOf(const Group& group, const Evsel& member) const;
  // Sends the samples of an event that has just been opened to its CPU's ring.
  absl::Status Add(const Group& group, const Evsel& member, const perf_event_attr& attr, int cpu,
                   const Fd& event);

  // Becomes readable when a ring is a quarter full.
  int fd() const { return any_ring_.get(); }
  void Read(const std::function<void(const WeighedSample&)>& visit);
  void NoteExit(uint32_t tid, uint64_t time_ns);

  // Since the last call.
  uint64_t TakeLostSamples() { return std::exchange(lost_samples_, 0); }
  bool TakeWhetherARingEndedFull();
  bool TakeWhetherARingWasFull();
  ThrottleLog& throttles() { return throttles_; }

 private:
  struct Source {
    const Group* group;
    const Evsel* member;
    perf_event_attr attr;
  };

  // What the previous sample of one evsel on one CPU in one task has said.
  struct Stream {
    std::vector<uint64_t> counts;
    uint64_t losses = 0;  // Of its ring, until then.
  };

  struct Ring {
    PerfRing records;
    uint64_t losses = 0;
    uint64_t latest_ns = 0;
    bool follows_throttle = false;  // Its record comes just before the sample that caused it.
  };

  void AskForSamples(const Group& group, const Evsel& member, perf_event_attr& attr) const;
  const Source* SourceOf(uint64_t kernel_id) const;
  absl::Status OpenWith(const CpuMap& cpus, size_t ring_bytes);
  std::vector<pa_delta> Weigh(const Source& source, const PerfSample& sample, uint64_t losses);

  const RecordOptions& options_;
  const bool takes_cgroups_;
  bool reads_groups_ = true;
  uint32_t stack_bytes_ = 0;
  Fd any_ring_;
  std::map<int, Ring> rings_;
  std::map<std::pair<EvselId, uint64_t>, Source> sources_;  // By evsel and period.
  absl::flat_hash_map<uint64_t, const Source*> sources_by_kernel_id_;
  // By thread, or under 0 if the event is not a task's; and then by evsel and CPU.
  absl::flat_hash_map<uint32_t, std::map<std::pair<EvselId, uint32_t>, Stream>> streams_;
  uint64_t lost_samples_ = 0;
  ThrottleLog throttles_{OverflowLimit::OfHost().tick_ns};
};

}  // namespace pmuagent
