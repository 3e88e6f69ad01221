#include "agent/plan/events/generic_descriptions.h"

#include <linux/perf_event.h>

#include <array>

#include "agent/plan/events/generic_events.h"

namespace pmuagent {
namespace {

enum Family { kIntel, kZen, kAmdBeforeZen, kArm, kUnknownFamily };

// An x86 driver publishes the encoding of each generic event in sysfs, and that of cache-misses
// tells the CPU families apart.
Family FamilyOf(const Pmu& pmu) {
  if (pmu.name.starts_with("armv8") || pmu.name.starts_with("armv9")) return kArm;
  const Alias* misses = pmu.FindAlias("cache-misses");
  const std::string terms = misses != nullptr ? misses->terms : "";
  if (terms == "event=0x2e,umask=0x41") return kIntel;
  if (terms == "event=0x64,umask=0x09") return kZen;
  return terms == "event=0x7e,umask=0x07" ? kAmdBeforeZen : kUnknownFamily;
}

struct Descriptions {
  const char* event;
  std::array<const char*, kUnknownFamily> by_family;
};

constexpr const char* kCycles = "core clock cycles outside sleep states";
constexpr const char* kInstructions = "retired instructions";
constexpr const char* kBranches = "retired branches";
constexpr const char* kMispredicted = "retired branches that were mispredicted";
constexpr const char* kArmRefills = "refills of the L1 data cache, by loads and stores";
constexpr const char* kArmAccesses = "accesses to the L1 data cache, by loads and stores";

// From the tables of the kernel's drivers, and the vendors' descriptions of the events in them.
constexpr Descriptions kDescriptions[] = {
    {"cycles", {kCycles, kCycles, kCycles, kCycles}},
    {"instructions", {kInstructions, kInstructions, kInstructions, kInstructions}},
    {"cache-references",
     {"requests of the core to the last-level cache", "requests to the L2 cache",
      "requests to the L2 cache", kArmAccesses}},
    {"cache-misses",
     {"misses in the last-level cache",
      "misses in the L2 cache, without its prefetches; many of them hit in L3",
      "misses in the L2 cache", "refills of the L1 data cache; many of them hit in L2"}},
    {"branches",
     {kBranches, kBranches, kBranches, "retired branches; on older kernels only the taken ones"}},
    {"branch-misses",
     {kMispredicted, kMispredicted, kMispredicted,
      "mispredicted branches, those on a wrong path included"}},
    {"ref-cycles",
     {"cycles outside sleep states at a fixed rate, whatever the core's clock",
      "cycles outside sleep states at the base frequency"}},
    {"stalled-cycles-frontend",
     {"cycles in which no micro-op was issued, whatever the cause",
      "cycles in which the front end delivered no micro-op",
      "cycles in which the decoder was empty",
      "cycles in which the front end had no operation to issue"}},
    {"L1-dcache-loads", {"retired loads", "accesses to the L1 data cache", nullptr, kArmAccesses}},
    {"L1-dcache-load-misses",
     {"on most models, lines brought into the L1 data cache by loads, stores and prefetches",
      "requests to L2 after a miss in the L1 data cache", nullptr, kArmRefills}},
    {"dTLB-load-misses",
     {"loads that missed every level of the TLB", "data accesses that missed the L2 TLB", nullptr,
      "refills of the L1 data TLB, by loads and stores"}},
};

}  // namespace

std::string DescribeGenericEvent(const Pmu& pmu, uint32_t type, uint64_t config) {
  if (type != PERF_TYPE_HARDWARE && type != PERF_TYPE_HW_CACHE) return "";
  const Family family = FamilyOf(pmu);
  for (const Descriptions& descriptions : kDescriptions) {
    const std::optional<GenericEvent> event = FindGenericEvent(descriptions.event);
    if (!event || event->type != type || event->config != (config & PERF_HW_EVENT_MASK)) continue;
    if (family != kUnknownFamily)
      return descriptions.by_family[family] != nullptr ? descriptions.by_family[family] : "";
    const Alias* alias = pmu.FindAlias(descriptions.event);
    return alias != nullptr ? absl::StrCat("the event ", pmu.name, "/", alias->terms, "/") : "";
  }
  return "";
}

}  // namespace pmuagent
