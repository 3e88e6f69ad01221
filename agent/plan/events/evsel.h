// What planning yields: evsels (perf's word for one event with its settings) in groups. The main
// thread makes a Plan before recording starts, and it does not change afterwards.
#pragma once

#include <linux/perf_event.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "agent/plan/events/cpu_map.h"
#include "agent/plan/events/pmu.h"

namespace pmuagent {

// Given at planning and never changed. It is not a position in any list.
using EvselId = uint32_t;

// What an event measures, as far as the choice of a ratio depends on it.
enum class Meaning { kOther, kClock, kCycles, kInstructions, kMisses, kWait };

// What runs BPF for an event that does not overflow. From kTracepoint on, BPF also does the
// counting.
enum class Hook {
  kNone,
  kRawTracepoint,
  kSyscallEnter,
  kSyscallExit,
  kTracepoint,
  kKprobe,
  kUprobe,
  kUsdt,
  kSleep,
  kRunQueue,
  kAllocated,
  kLive
};

inline constexpr char kAllocatorPmu[] = "allocator";

// What an event counts in a second on one CPU. The defaults are those of a software event.
struct EventRates {
  double fastest = 1e7;
  double usual = 1e4;  // A guess, for a busy CPU.
};

// One event on one PMU.
struct Evsel {
  EvselId id = 0;
  uint32_t origin = 0;  // Shared by the evsels that one written event gave on several PMUs.
  std::string requested;
  std::string name;
  bool named_by_user = false;
  bool for_metrics = false;  // Only a metric has asked for it.
  bool takes_data_address = false;
  bool implicit = false;  // Added by the planner, not asked for.
  const Pmu* pmu = nullptr;
  CpuMap cpus;

  uint32_t type = 0;
  std::array<uint64_t, 4> config{};
  uint32_t bp_type = 0;
  uint64_t sample_period = 0;
  uint64_t sample_freq = 0;

  bool exclude_user = false;
  bool exclude_kernel = false;
  bool exclude_hv = false;
  bool exclude_idle = false;
  bool exclude_host = false;
  bool exclude_guest = false;
  bool excludes_guests_by_default = false;  // With neither :G nor :H, if the PMU agrees.
  bool kernel_is_forbidden = false;         // Even a clock has to be opened with exclude_kernel.
  int precise_ip = 0;
  bool highest_precision = false;

  Meaning meaning = Meaning::kOther;
  EventRates rates;
  bool always_counts = false;  // No code can run for long without it.
  std::string unit;
  double scale = 1;
  bool snapshot = false;
  bool can_sample = false;

  Hook hook = Hook::kNone;
  std::string hook_binary;
  std::string hook_name;  // A function, `system:event` or `provider:name`.
  std::string filter;     // For a tracepoint, in the kernel's syntax.

  bool IsCountedByBpf() const { return hook >= Hook::kTracepoint; }
  // A wait or an allocation: it has a size of its own, and its own option adds it.
  bool IsWeighed() const { return hook >= Hook::kSleep; }
  std::string PmuName() const {
    if (IsWeighed()) return hook >= Hook::kAllocated ? kAllocatorPmu : "scheduler";
    return hook == Hook::kKprobe ? "kprobe" : hook > Hook::kKprobe ? "uprobe" : pmu->name;
  }
  bool IsHardware() const { return pmu->kind != PmuKind::kSoftware; }
  bool IsSampledByIbs() const { return pmu->IsIbs() || (precise_ip > 0 && pmu->ForwardsToIbs()); }
  // Whether a sample's pc is another instruction's than the rest of its registers.
  bool HasPrecisePc() const { return precise_ip > 0 || pmu->IsIbs(); }
  bool IsSoftware() const { return type == PERF_TYPE_SOFTWARE && pmu->kind == PmuKind::kSoftware; }
  bool IsClock() const {
    return IsSoftware() &&
           (config[0] == PERF_COUNT_SW_CPU_CLOCK || config[0] == PERF_COUNT_SW_TASK_CLOCK);
  }
};

// Events that the kernel schedules together. The first member leads; what only a leader may be is
// kept here, so that it passes to the next member if the first is dropped.
struct Group {
  std::string name;
  std::vector<Evsel> members;
  bool pinned = false;
  bool exclusive = false;
  bool weak = false;
  bool leader_reads_all = false;  // :S

  // The PMU whose CPUs the group follows.
  const Pmu& HostPmu() const {
    for (const Evsel& member : members) {
      if (member.pmu->kind != PmuKind::kSoftware) return *member.pmu;
    }
    return *members.front().pmu;
  }
};

struct Plan {
  std::vector<Group> groups;
  std::vector<std::string> warnings;

  std::string NameOf(EvselId id) const {
    for (const Group& group : groups) {
      for (const Evsel& member : group.members) {
        if (member.id == id) return member.name;
      }
    }
    return "";
  }

  // The first value of `id` or `origin` that is above those of all members.
  uint32_t FirstFree(uint32_t Evsel::*number) const {
    uint32_t first = 0;
    for (const Group& group : groups) {
      for (const Evsel& member : group.members) first = std::max(first, member.*number + 1);
    }
    return first;
  }
};

}  // namespace pmuagent
