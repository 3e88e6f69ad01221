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

struct Settlement {
  ScaleFactors factors;
  std::map<EvselId, uint64_t> exact_lost;
};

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

  void AddExact(const pa_sum_key& key, const pa_sum& sum) {
    ExactProcess& process = exact[{key.task.pid, key.task.image}];
    if (sum.first_ns >= process.named_ns) {
      process.named_ns = sum.first_ns;
      process.comm.assign(key.task.comm, strnlen(key.task.comm, sizeof(key.task.comm)));
    }
    process.counts[{key.task.cgroup_id, key.cpu, key.evsel}] += sum.value;
  }

  struct ExactProcess {
    std::string comm;  // The latest.
    uint64_t named_ns = 0;
    std::map<std::tuple<uint64_t, uint32_t, EvselId>, uint64_t> counts;  // cgroup, cpu, evsel
  };

  std::map<std::pair<uint32_t, uint64_t>, ExactProcess> exact;  // By pid and start time.
  std::map<EvselId, Weight> open_waits;                         // No counter has these.
  Interner<RawStack> stacks;
  Interner<RawTask> tasks;
  absl::flat_hash_map<Key, Weight> sums;
};

}  // namespace pmuagent
