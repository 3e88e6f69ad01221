#include "agent/collect/kernel/bpf_settings.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <random>

#include "agent/collect/kernel/comm_glob.h"
#include "agent/collect/perf/perf_event.h"

namespace pmuagent {
namespace {

constexpr uint32_t kWordsPerStack = 32;  // On average.

// Bits above those of the highest user address hold a pointer authentication code.
uint64_t AddressMask() {
#ifdef PA_ARM64
  return std::bit_ceil(reinterpret_cast<uint64_t>(__builtin_frame_address(0))) - 1;
#else
  return UINT64_MAX;
#endif
}

}  // namespace

BpfNeeds NeedsOf(const std::vector<Group>& groups, const Sampling& usual) {
  constexpr uint64_t kRateOfAPeriod = 4000;  // A guess, for sizing only.
  BpfNeeds needs;
  needs.settings.unused_flags =
      PA_EVSEL_HARDWARE | PA_EVSEL_PRECISE | PA_EVSEL_PACED | PA_EVSEL_DATA;
  for (const Group& group : groups) {
    for (const Evsel& member : group.members) {
      needs.settings.evsel_count = std::max(needs.settings.evsel_count, member.id + 1);
      if (RoleOf(group, member) == Role::kCountsOnly) continue;
      needs.settings.unused_flags &= ~((member.IsHardware() ? PA_EVSEL_HARDWARE : 0) |
                                       (member.HasPrecisePc() ? PA_EVSEL_PRECISE : 0) |
                                       (member.takes_data_address ? PA_EVSEL_DATA : 0) |
                                       (member.IsClock() ? 0 : PA_EVSEL_PACED));
      const Sampling sampling = SamplingOf(member, usual);
      const uint64_t rate = member.IsClock()       ? kNsPerSecond / sampling.period
                            : sampling.period != 0 ? kRateOfAPeriod
                                                   : sampling.frequency;
      needs.samples_per_second += rate * member.cpus.size();
    }
  }
  return needs;
}

absl::StatusOr<pa_settings> SettingsFor(const RecordOptions& options, const BpfNeeds& needs,
                                        uint32_t cpu_count) {
  const Target& target = options.target;
  const Capacities& sizes = options.capacities;
  pa_settings settings = needs.settings;
  settings.only_listed_processes = target.command || !target.pids.empty();
  settings.only_listed_threads = !target.tids.empty();
  settings.only_one_cgroup = !target.cgroup.empty();
  settings.scratches_per_cpu =
      needs.programs.empty() && !needs.every_program ? 1 : PA_MAX_SCRATCHES_PER_CPU;
  settings.measures_itself = options.has_windows;
  settings.keeps_only_totals = options.counters.only_totals;
  settings.leaves_out_children = target.leaves_out_children;
  settings.step_ns = options.stacks.step_ns;
  settings.has_contexts = options.stacks.data_addresses || options.stacks.wakers;
  settings.has_wakers = options.stacks.wakers;
  settings.keep_tid = options.stacks.keep_tid;
  settings.frame_pointers_only = options.stacks.frame_pointers_only;
  settings.hash_seed = std::random_device()();
  settings.address_mask = AddressMask();
  if (!target.comm.empty()) {
    ASSIGN_OR_RETURN(settings.comm, CompileCommGlob(target.comm));
  }
  // Within limits, a second of samples fits in a buffer even if every one is different, and a
  // twentieth of a second in the ring even if every one misses. Faults come in bursts, which the
  // least size is for. A daemon with no hooks has small bursts, and one with only clocks none.
  const bool has_small_bursts = options.capacities.is_frugal && needs.programs.empty();
  const bool has_only_clocks = (settings.unused_flags & PA_EVSEL_PACED) != 0;
  const uint64_t least_sums =
      has_small_bursts ? std::clamp<uint64_t>(8 * needs.samples_per_second, 1024, 4096) : 4096;
  const uint64_t least_ring_bytes =
      has_small_bursts && has_only_clocks && least_sums < 2048 ? 2 << 20 : 4 << 20;
  settings.sum_capacity = sizes.map_entries != 0
                              ? sizes.map_entries
                              : std::clamp<uint64_t>(needs.samples_per_second, least_sums, 32768);
  settings.stack_word_capacity = settings.sum_capacity * kWordsPerStack;
  settings.ring_bytes = std::bit_ceil(
      sizes.ring_kib != 0
          ? std::max<uint64_t>(uint64_t{sizes.ring_kib} << 10, getpagesize())
          : std::clamp<uint64_t>(needs.samples_per_second * 2048, least_ring_bytes, 16 << 20));

  settings.rule_arena_words =
      std::bit_ceil(std::max<uint64_t>(uint64_t{sizes.rules_kib} * 128, PA_MIN_ARENA_WORDS));
  // The caches take about 1.5 MiB together, until there are so many that each has 1,024 rules.
  settings.rule_cache_bits = std::clamp<int>(
      15 - static_cast<int>(std::bit_width(cpu_count * settings.scratches_per_cpu - 1)), 10, 13);
  return settings;
}

}  // namespace pmuagent
