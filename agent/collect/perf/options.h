// The options of a recording, after they have been checked. Each stage takes only its own part.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/clock.h"
#include "agent/plan/events/cpu_map.h"
#include "agent/target/process/proc_fs.h"

namespace pmuagent {

// Whose counts get stacks. A task must meet every condition that is set.
struct Target {
  std::vector<uint32_t> pids;
  std::vector<uint32_t> tids;
  std::string comm;
  std::string cgroup;
  bool command = false;
  uint32_t command_pid = 0;  // Once it has been forked.
  std::vector<std::string> command_words;
  bool with_children = false;
  bool leaves_out_children = false;

  bool operator==(const Target&) const = default;
  bool IsGivenByTasks() const { return command || !pids.empty() || !tids.empty(); }
  bool IsWholeHost() const { return !IsGivenByTasks() && cgroup.empty() && comm.empty(); }

  // Those of --pid, and their present descendants if these were asked for.
  std::vector<uint32_t> Processes(const ProcFs& proc) const {
    std::vector<uint32_t> all = with_children ? proc.DescendantsOf(pids) : std::vector<uint32_t>{};
    all.insert(all.end(), pids.begin(), pids.end());
    return all;
  }
};

// For events that set neither `period=` nor `freq=`.
struct Sampling {
  uint64_t frequency = 99;
  uint64_t period = 0;    // Replaces the frequency unless it is 0.
  uint32_t slowdown = 1;  // Applies to every event.
  // A second, for clocks at a frequency. It is set when the kernel lowers its limit during a run.
  uint64_t fastest_clock = UINT64_MAX;

  bool operator==(const Sampling&) const = default;
};

// Sizes in the kernel. 0 chooses one from the number of samples a second.
struct Capacities {
  uint32_t map_entries = 0;
  uint32_t ring_kib = 0;
  uint32_t side_band_kib = 256;
  uint32_t rules_kib = 8192;
  uint32_t stack_mib = 0;  // In the agent. 0 chooses one from the memory that it may use.
  // For a recording that is left on: it chooses smaller sizes, and wakes up less often.
  bool is_frugal = false;

  bool operator==(const Capacities&) const = default;
};

struct ProbedFunction {
  std::string binary;
  std::string name;

  bool operator==(const ProbedFunction&) const = default;
};

// Which counters are opened, and how they are set.
struct CounterOptions {
  std::optional<CpuMap> cpus;
  Sampling sampling;
  uint32_t max_active_groups = 0;  // 0 leaves it to the kernel.
  uint64_t rotate_ns = 100 * kNsPerMs;
  bool takes_stacks = true;
  bool exact = false;
  // For `stat`: no sample is taken, and the exact counts make up the books.
  bool only_totals = false;
  bool strict = false;
  bool user_mode_only = false;  // This user may not count in the kernel.

  bool operator==(const CounterOptions&) const = default;
};

// How a stack is taken, and what is kept with it.
struct StackOptions {
  uint64_t step_ns = 0;  // Of the timeline; 0 for none.
  bool data_addresses = false;
  bool wakers = false;
  bool keep_tid = false;
  bool keep_cgroup = false;
  bool frame_pointers_only = false;

  bool operator==(const StackOptions&) const = default;
};

struct RecordOptions {
  Target target;
  CounterOptions counters;
  StackOptions stacks;
  Capacities capacities;
  std::vector<ProbedFunction> traced_functions;
  bool no_bpf = false;
  bool needs_bpf = false;
  bool has_windows = false;  // It makes one profile after another, and not one at its end.

  bool operator==(const RecordOptions&) const = default;
};

}  // namespace pmuagent
