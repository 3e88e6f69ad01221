#include "agent/plan/events/event_rates.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

namespace pmuagent {
namespace {

constexpr double kUsualHz = 3e9;
// A virtual machine does not know its clock, and some drivers of cpufreq leave out the boost.
constexpr double kLeastFastestHz = 4e9;
constexpr int kWidestCore = 8;

// What an event gains in one cycle. kWidth stands for the slots that the core has in a cycle.
struct PerCycle {
  double most;
  double usual;
};
constexpr double kWidth = -1;
constexpr double kRare = 1.0 / 300;

constexpr PerCycle kEachCycle = {1, 1};
constexpr PerCycle kEachOperation = {kWidth, 1};

// No vendor publishes these limits, so they go by what a name says. The first line that has a part
// of the name applies.
constexpr std::pair<const char*, PerCycle> kByName[] = {
    {"xclk one_thread_active", {1.0 / 32, 1.0 / 120}},  // A crystal of 100 MHz at most.
    {"cyc clk", kEachCycle},
    {"slot topdown", {kWidth, 3}},
    // These add the length of a queue in each cycle.
    {"outstanding pending occupancy alloc_mab", {32, 1}},
    {"sse_avx_ops flops", {64, 1}},  // These count each element of a vector.
    // Each of these empties the pipeline.
    {"clears resync assists", {1.0 / 16, kRare}},
    {"misp mis_pred branch-miss branch-load-miss", {1.0 / 8, kRare}},
    {"stall walk_active", kEachCycle},
    // One core gets no more lines than this from memory, or from the other caches.
    {"llc-load-miss llc-store-miss l3_miss longest_lat_cache.miss", {1.0 / 8, kRare}},
    {"cache-misses llc- mem-loads load_latency l3_hit xsnp ocr. offcore_response lock_loads",
     {1.0 / 4, kRare}},
    {"miss refill cache-references l2_lines l2_hit _fills split_", {1.0 / 2, kRare}},
    {"branch br_ ex_ret_brn", {2, 0.2}}};

PerCycle PerCycleOf(const Machine& machine, const Evsel& evsel) {
  constexpr uint64_t kIbsCountsOperations = 1 << 19;
  if (evsel.pmu->IsIbs())
    return evsel.config[0] & kIbsCountsOperations ? kEachOperation : kEachCycle;
  if (evsel.meaning == Meaning::kCycles) return kEachCycle;
  if (evsel.meaning == Meaning::kInstructions) return kEachOperation;
  std::string name = absl::AsciiStrToLower(evsel.requested);
  const std::optional<CpuId> id = machine.CpuIdOf(*evsel.pmu);
  // These two are the last-level cache on Intel, and the first on Arm.
  if (evsel.type == PERF_TYPE_HARDWARE && id) {
    const uint64_t generic = evsel.config[0] & PERF_HW_EVENT_MASK;
    if (generic == PERF_COUNT_HW_CACHE_MISSES && id->vendor == Vendor::kIntel)
      name = "longest_lat_cache.miss";
    if (generic == PERF_COUNT_HW_CACHE_REFERENCES && id->vendor == Vendor::kArm)
      return kEachOperation;
  }
  PerCycle rate = kEachOperation;
  const auto line = std::ranges::find_if(kByName, [&](const auto& line) {
    const std::vector<StringView> parts = absl::StrSplit(line.first, ' ');
    return std::ranges::any_of(parts,
                               [&](StringView part) { return absl::StrContains(name, part); });
  });
  if (line != std::end(kByName)) rate = line->second;
  // With a threshold, an event counts the cycles in which that is reached.
  const auto threshold = evsel.pmu->formats.find("cmask");
  const bool counts_cycles = threshold != evsel.pmu->formats.end() &&
                             evsel.type == evsel.pmu->type &&
                             (evsel.config[0] & threshold->second.bits) != 0;
  return counts_cycles && (rate.most == kWidth || rate.most > 1) ? kEachCycle : rate;
}

}  // namespace

EventRates RatesOf(const Machine& machine, const Evsel& evsel) {
  if (evsel.IsClock()) return {1e9, 1e9};
  if (!evsel.IsHardware()) return {};
  const PerCycle per_cycle = PerCycleOf(machine, evsel);
  const int width = SlotsPerCycle(machine, *evsel.pmu);
  const double most = per_cycle.most != kWidth ? per_cycle.most : width != 0 ? width : kWidestCore;
  return {most * std::max(kLeastFastestHz, machine.FastestHzOf(*evsel.pmu)),
          per_cycle.usual * kUsualHz};
}

int SlotsPerCycle(const Machine& machine, const Pmu& pmu) {
  switch (machine.CoreOf(pmu)) {
    case Core::kSkylake:
      return 4;
    case Core::kIceLake:
    case Core::kGracemont:
    case Core::kNeoverseN2:
      return 5;
    case Core::kGoldenCove:
    case Core::kCrestmont:
    case Core::kZen4:
      return 6;
    case Core::kZen5:
    case Core::kNeoverseV1:
    case Core::kNeoverseV2:
      return 8;
    case Core::kOther:
      break;
  }
  return static_cast<int>(
      std::strtol(pmu.capabilities.Find("slots").value_or("").c_str(), nullptr, 0));
}

}  // namespace pmuagent
