// Keeps a software event near its frequency when there is no BPF. The collecting thread calls it.
//
// The kernel's frequency mode overshoots at the start of a burst, and then gives one stack a period
// of up to millions. A new period would not reach the events that children have inherited, but
// enabling and disabling do. So the event itself only counts, and its samples come from copies with
// fixed periods, the rungs, of which one is enabled at a time.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "agent/collect/perf/perf_event.h"

namespace pmuagent {

// They are primes, so that samples do not fall into step with a loop.
inline constexpr std::array<uint64_t, 4> kRungPeriods = {1, 17, 257, 4099};

bool HasLadder(const Group& group, const Evsel& member, const Sampling& usual);

class PeriodLadder {
 public:
  // It starts on the lowest rung, so that a rare event has a sample for each occurrence.
  PeriodLadder(uint64_t frequency, uint64_t now_ns);

  // `rungs` are those of one counter, and must outlive the ladder.
  void Add(const std::vector<Fd>& rungs) { counters_.push_back(&rungs); }
  void NoteSample(uint32_t cpu, uint64_t period, uint64_t time_ns);
  void NoteExit() { ++exits_; }
  // Goes up or down if the samples call for it.
  void Step(uint64_t now_ns, bool has_lost_samples);
  uint64_t period() const { return kRungPeriods[rung_]; }

 private:
  // One CPU's samples since the last step.
  struct Batch {
    uint64_t samples = 0;
    uint64_t first_ns = 0;
    uint64_t last_ns = 0;
  };

  struct Cpu {
    Batch batch;
    double excess = 0;     // Its samples beyond the allowance.
    uint64_t samples = 0;  // Since the last look.
  };

  size_t RungFor(const Batch& batch) const;
  void BeginLook(uint64_t now_ns);
  void SwitchRungs() const;

  double frequency_;
  std::vector<const std::vector<Fd>*> counters_;
  size_t rung_ = 0;
  std::map<uint32_t, Cpu> cpus_;
  uint64_t stepped_ns_;
  uint64_t looked_ns_;
  uint64_t exits_ = 0;    // Since the last step.
  double allowance_ = 0;  // The samples that each CPU may have had since the last look.
  bool has_just_moved_ = false;
};

}  // namespace pmuagent
