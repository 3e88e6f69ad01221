// The options of a recording, after they have been checked. The cli folder makes them, and the
// collecting stages read them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/clock.h"
#include "agent/elf/naming_options.h"
#include "agent/events/cpu_map.h"
#include "agent/process/proc_fs.h"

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
};

// Sizes in the kernel. 0 chooses one from the number of samples a second.
struct Capacities {
  uint32_t map_entries = 0;
  uint32_t ring_kib = 0;
  uint32_t side_band_kib = 256;
  uint32_t rules_kib = 8192;
  uint32_t stack_mib = 0;  // In the agent. 0 chooses one from the memory that it may use.
};

struct ProbedFunction {
  std::string binary;
  std::string name;
};

struct RecordOptions {
  std::vector<ProbedFunction> traced_functions;
  bool takes_stacks = true;
  bool exact = false;
  bool only_totals =
      false;  // For `stat`: no sample is taken, and the exact counts make up the books.
  bool data_addresses = false;
  bool wakers = false;
  uint64_t step_ns = 0;    // Of the timeline; 0 for none.
  uint64_t window_ns = 0;  // 0 for one profile.
  Target target;
  std::optional<CpuMap> cpus;
  Sampling sampling;
  Capacities capacities;
  NamingOptions naming;
  uint32_t max_active_groups = 0;  // 0 leaves it to the kernel.
  uint64_t rotate_ns = 100 * kNsPerMs;
  bool strict = false;
  bool keep_tid = false;
  bool keep_cgroup = false;
  bool frame_pointers_only = false;
  bool no_bpf = false;
  bool needs_bpf = false;
  bool user_mode_only = false;  // This user may not count in the kernel.
};

}  // namespace pmuagent
