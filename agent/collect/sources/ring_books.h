// The books of a window without BPF. RingSource enters each sample, and the counters give the
// totals.
#pragma once

#include <map>
#include <span>

#include "agent/collect/perf/event_set.h"
#include "agent/collect/perf/ring_pacer.h"
#include "agent/collect/perf/sample_rings.h"
#include "agent/collect/sources/sample_source.h"

namespace pmuagent {

class RingBooks {
 public:
  RingBooks(const RecordOptions& options, const std::vector<Group>& groups)
      : options_(options), groups_(groups) {}

  void NoteSample() { ++samples_in_window_; }
  void NoteExit() { ++exits_in_window_; }
  void Enter(std::span<const pa_delta> deltas, uint32_t cpu, uint64_t Books::*entry);

  // Gives each event of `counts` its books, and begins the next window.
  void Close(EventSet& events, SampleRings& rings, const RingPacer& pacer, uint64_t end_ns,
             uint32_t slowdown, WindowCounts& counts);

 private:
  std::pair<const Group*, const Evsel*> Find(EvselId id) const;

  const RecordOptions& options_;
  const std::vector<Group>& groups_;
  std::map<std::pair<EvselId, int>, Books> sampled_;  // By event and CPU.
  uint64_t samples_in_window_ = 0;
  uint64_t exits_in_window_ = 0;
};

}  // namespace pmuagent
