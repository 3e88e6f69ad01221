// Describes the PMUs and CPUs of a host, or of a test's fixture. A command reads it once, and then
// any thread may use it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/events/cpu_map.h"
#include "agent/events/pmu.h"

namespace pmuagent {

inline constexpr char kHostSysfs[] = "/sys";

struct Tracepoint {
  std::string name;  // system:event
  uint64_t id = 0;
};

// The PMUs, CPUs and tracepoints that a sysfs tree describes.
class Machine {
 public:
  // `tracefs` is where to find tracepoints if they are not in the tree's usual places.
  static absl::StatusOr<Machine> Read(const std::string& sysfs, const std::string& tracefs = "");

  Machine(Machine&&) = default;
  Machine& operator=(Machine&&) = default;

  bool is_host() const { return sysfs_ == kHostSysfs; }
  const CpuMap& online() const { return online_; }
  const std::vector<Pmu>& pmus() const { return pmus_; }

  const Pmu* FindPmu(StringView name) const;
  std::vector<const Pmu*> MatchPmus(const std::string& pattern) const;

  // The PMUs of the generic hardware events: one, or one per kind of core. A machine with none
  // gets a stand-in named `cpu`, so that a plan still says what was meant.
  std::vector<const Pmu*> CorePmus() const;
  bool has_core_pmu() const;
  bool is_hybrid() const { return CorePmus().size() > 1; }

  bool has_tracepoints() const { return !tracepoints_.empty(); }
  std::vector<Tracepoint> MatchTracepoints(const std::string& system_glob,
                                           const std::string& event_glob) const;

  // These read the tree again, because CPUs come and go.
  absl::StatusOr<CpuMap> ReadOnlineCpus() const;
  CpuMap ReadPmuCpus(const std::string& pmu_name, const CpuMap& online) const;

 private:
  Machine() = default;
  std::string PmuFolder(const std::string& name) const;
  void ReadPmu(const std::string& name);

  std::string sysfs_;
  std::string tracepoints_;
  CpuMap online_;
  std::vector<Pmu> pmus_;
  std::vector<Pmu> absent_core_;  // In a vector so that its address survives a move.
};

}  // namespace pmuagent
