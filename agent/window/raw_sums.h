// The sums of one window by task, stack, CPU and event, with frames that are still addresses. The
// unwinder's thread adds to them, within a budget of memory, until the window closes.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "agent/base/interner.h"
#include "agent/profile/histogram.h"
#include "agent/window/raw_data.h"
#include "pmuagent/samples.h"

namespace pmuagent {

struct RawSums {
  using RawStack = std::pair<std::vector<uint64_t>, pa_cut_reason>;       // Leaf first.
  using RawTask = std::tuple<uint32_t, uint32_t, std::string, uint64_t>;  // pid, tid, comm, cgroup
  using Key = std::tuple<uint32_t, uint32_t, uint32_t, EvselId,
                         uint32_t>;                 // task, stack, cpu, evsel, access
  using ProcessId = std::pair<uint32_t, uint64_t>;  // pid, start time
  static constexpr ProcessId kOtherProcesses{0, 0};

  // Beyond the budget, only a sum that is already there can grow.
  void Add(const pa_task& task, RawStack stack, uint32_t cpu, EvselId evsel, const Weight& weight,
           uint32_t access = kNoContext) {
    constexpr size_t kBytesPerEntry = 128;
    RawTask identity{
        task.pid, task.tid, {task.comm, strnlen(task.comm, sizeof(task.comm))}, task.cgroup_id};
    if (bytes >= most_bytes) {
      const auto sum = sums.find({tasks.Find(identity), stacks.Find(stack), cpu, evsel, access});
      (sum != sums.end() ? sum->second : without_room[{cpu, evsel}]) += weight;
      return;
    }
    const auto entries = [&] { return tasks.size() + stacks.size() + sums.size(); };
    const size_t entries_before = entries();
    const uint32_t stacks_before = stacks.size();
    const size_t frame_bytes = stack.first.size() * sizeof(uint64_t);
    sums[{tasks.Intern(std::move(identity)), stacks.Intern(std::move(stack)), cpu, evsel,
          access}] += weight;
    bytes += (entries() - entries_before) * kBytesPerEntry +
             (stacks.size() - stacks_before) * frame_bytes;
  }

  // The first processes keep their places, so that none has a row with only a part of its total.
  void AddExact(const pa_sum_key& key, const pa_sum& sum) {
    const ProcessId id{key.task.pid, key.task.image};
    ExactProcess& process =
        exact[exact.size() < most_exact_processes || exact.contains(id) ? id : kOtherProcesses];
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

  std::map<ProcessId, ExactProcess> exact;
  Columns open_waits;                                           // No counter has these.
  std::map<std::pair<uint32_t, EvselId>, Weight> without_room;  // By cpu and evsel.
  uint64_t bytes = 0;
  uint64_t most_bytes = UINT64_MAX;
  uint64_t most_exact_processes = UINT64_MAX;
  Interner<RawStack> stacks;
  Interner<RawTask> tasks;
  RawAccesses accesses;
  absl::flat_hash_map<Key, Weight> sums;
};

}  // namespace pmuagent
