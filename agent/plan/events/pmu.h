// One PMU as sysfs describes it: its CPUs, formats, aliases and capabilities. Machine holds them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/plan/events/cpu_map.h"

namespace pmuagent {

// The files of a PMU's caps/ folder.
class Capabilities {
 public:
  void Add(std::string name, std::string value) { values_[std::move(name)] = std::move(value); }
  std::optional<std::string> Find(const std::string& name) const;
  const std::map<std::string, std::string>& all() const { return values_; }

  // `cpu pmu capabilities: branches=32, max_precise=3`
  std::string Describe(StringView pmu_name) const;

 private:
  std::map<std::string, std::string> values_;
};

// Where a term's value goes: `config:8-15,32-57`.
struct TermFormat {
  int word = 0;  // 0 for config, 1 for config1, ...
  uint64_t bits = 0;

  static std::optional<TermFormat> Parse(StringView text);
};

// A named event in a PMU's events/ folder.
struct Alias {
  std::string name;
  std::string terms;
  std::string unit;
  double scale = 1;
  bool snapshot = false;  // A gauge, such as a temperature: its differences mean nothing.
};

enum class PmuKind {
  kCore,      // A CPU's own counters.
  kSoftware,  // Scheduled in the kernel's software context, so it may join any group.
  kUncore,    // Shared by several CPUs, and opened only on those of its cpumask.
  kOther,     // Per CPU, with counters of its own: AMD's IBS.
};

struct Pmu {
  std::string name;
  uint32_t type = 0;
  PmuKind kind = PmuKind::kOther;
  CpuMap cpus;
  std::map<std::string, TermFormat> formats;
  std::vector<Alias> aliases;
  Capabilities capabilities;

  // In any letter case.
  const Alias* FindAlias(StringView alias_name) const;

  // Whether its overflows can run a BPF program of the perf_event type.
  bool CanSample() const;
  bool IsIbs() const { return name.starts_with("ibs_"); }
  // AMD's core PMU has no precision of its own, and hands precise events to IBS.
  bool ForwardsToIbs() const { return capabilities.Find("max_precise") == "0"; }
};

// The one rule for what a PMU name in an event means: that PMU, with or without `uncore_`, or its
// numbered units; or, if it has wildcards, whatever they match.
bool PmuNameMatches(const std::string& pattern, const std::string& pmu_name);

// Orders the units of one kind by their number, decimal or hexadecimal.
bool PmuNameLess(const std::string& a, const std::string& b);

}  // namespace pmuagent
