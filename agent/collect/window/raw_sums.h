// The sums of one window by task, stack, CPU and event, with frames that are still addresses. The
// unwinder's thread adds to them, within a budget of memory, until the window closes.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "agent/base/interner.h"
#include "agent/collect/window/raw_data.h"
#include "agent/profile/model/columns.h"
#include "pmuagent/samples.h"

namespace pmuagent {

struct RawSums {
  struct RawStack {
    std::vector<uint64_t> frames;  // From the leaf.
    pa_cut_reason cut = PA_WHOLE;
  };
  using RawTask = std::tuple<uint32_t, uint32_t, std::string, uint64_t>;  // pid, tid, comm, cgroup
  using ProcessId = std::pair<uint32_t, uint64_t>;                        // pid, start time
  static constexpr ProcessId kOtherProcesses{0, 0};

  // Indexes into `tasks` and `stacks`. One that found no room is beyond their end.
  struct Place {
    uint32_t task;
    uint32_t stack;
  };

  struct Context {
    uint32_t access = kNoContext;
    uint32_t step = 0;
    uint64_t waker = 0;  // A pa_sample_id.

    PMUAGENT_KEY(Context, access, step, waker)
  };

  // Beyond the budget, only a sum that is already there can grow.
  Place PlaceOf(const pa_task& task, const RawStack& stack);
  void Add(Sample sum, const Context& context);
  void Name(uint64_t name, const Place& place);
  // The ids of the files that its frames and its data are in.
  std::set<uint32_t> Files() const;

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
  Columns uncounted;  // Open waits and live blocks, which no counter has.
  std::map<std::pair<uint32_t, EvselId>, Weight> without_room;  // By cpu and evsel.
  uint64_t bytes = 0;
  uint64_t most_bytes = UINT64_MAX;
  uint64_t most_exact_processes = UINT64_MAX;
  Interner<uint64_t> frames;
  // Of indexes into `frames`, from the root. A precise leaf and its marker come before the root.
  Interner<Stack> stacks;
  Interner<RawTask> tasks;
  RawAccesses accesses;
  Interner<Context> contexts;
  absl::flat_hash_map<uint64_t, Place> named;  // By pa_sample_id.
  bool has_timeline = false;
  SampleSums sums;  // The values are not scaled up.
};

}  // namespace pmuagent
