// Identifies a CPU model as perf does, to choose its vendor's tables and its top-down formulas.
// Machine holds the result. Any thread may call these.
#pragma once

#include <optional>
#include <string>

#include "agent/base/status.h"
#include "agent/plan/events/pmu.h"

namespace pmuagent {

enum class Vendor { kIntel, kAmd, kArm };

// The kinds of core that we have top-down formulas for. Each stands for its close relatives too.
enum class Core {
  kOther,
  kSkylake,
  kIceLake,
  kGoldenCove,
  kGracemont,
  kCrestmont,
  kZen4,
  kZen5,
  kNeoverseN2,
  kNeoverseV1,
  kNeoverseV2
};

struct CpuId {
  // `GenuineIntel-6-8F-8`, `AuthenticAMD-25-11-1`, or an Arm CPU's MIDR: `0x00000000410fd4f0`.
  static absl::StatusOr<CpuId> Parse(StringView text);
  // Nothing for a vendor that we do not know. `sysfs` and `cpu` matter only on Arm.
  static std::optional<CpuId> OfHost(const std::string& sysfs, int cpu);
  // From a copy of /sys. Intel's `pmu_name` gives only the generation, so one model stands for it.
  static std::optional<CpuId> OfDescribed(const std::string& sysfs, const Pmu& core);

  std::string ToString() const;
  // Whether the first column of a line of perf's mapfile.csv is about this CPU.
  bool Matches(const std::string& pattern) const;
  // Whether it is the same Arm part as `other`, in that revision or a later one.
  bool IsAtLeast(uint64_t other) const;

  bool is_hybrid() const;
  // `pmu` tells the two kinds of core of a hybrid CPU apart.
  Core CoreOn(StringView pmu) const;

  Vendor vendor = Vendor::kIntel;
  uint32_t family = 0;
  uint32_t model = 0;
  uint32_t stepping = 0;
  uint64_t midr = 0;
};

}  // namespace pmuagent
