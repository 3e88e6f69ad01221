#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "agent/base/interner.h"
#include "agent/profile/profile.h"
#include "pmuagent/samples.h"

namespace pmuagent {

// By (cpu, evsel id), what a count is multiplied by to stand for the whole run. 1 is left out.
using ScaleFactors = std::map<std::pair<uint32_t, EvselId>, double>;

inline uint64_t ScaleUp(uint64_t count, double factor) {
  return factor == 1 ? count : std::llround(static_cast<double>(count) * factor);
}

// What the drains and the finished misses add up to. Frames get their names later, once each.
struct RawProfile {
  using RawStack = std::pair<std::vector<uint64_t>, bool>;  // Leaf first; whether it is complete.
  using RawTask = std::tuple<uint32_t, uint32_t, std::string, uint64_t>;  // pid, tid, comm, cgroup
  using Key = std::tuple<uint32_t, uint32_t, uint32_t, EvselId>;          // task, stack, cpu, evsel

  void Add(const pa_task& task, uint32_t stack, uint32_t cpu, EvselId evsel, const Weight& weight) {
    const std::string comm(task.comm, strnlen(task.comm, sizeof(task.comm)));
    sums[{tasks.Intern({task.pid, task.tid, comm, task.cgroup_id}), stack, cpu, evsel}] += weight;
  }

  Interner<RawStack> stacks;
  Interner<RawTask> tasks;
  absl::flat_hash_map<Key, Weight> sums;
};

}  // namespace pmuagent
