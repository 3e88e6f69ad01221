// Describes the PMUs and CPUs of a host, or of a test's fixture. A command reads it once, and then
// any thread may use it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/plan/events/cpu_map.h"
#include "agent/plan/events/pmu.h"
#include "agent/plan/events/vendor_tables.h"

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

  // The PMUs of the generic hardware events: one, or one per kind of core that has a CPU online. A
  // machine with none gets a stand-in named `cpu`, so that a plan still says what was meant.
  std::vector<const Pmu*> CorePmus() const;
  bool has_core_pmu() const;
  // Whether the kernel has a PMU for several kinds of core, even if only one kind is online.
  bool is_hybrid() const;

  // Replaces the CPU's id and the folder of the vendors' tables, where these are not empty. If the
  // machine has no core PMU for that id, it gets those that such a CPU usually has.
  absl::Status Override(const std::string& cpu_id, const std::string& tables_folder);
  // Nothing if it is not known. Only on Arm can the PMUs of one machine have different ids.
  std::optional<CpuId> CpuIdOf(const Pmu& core) const;
  Core CoreOf(const Pmu& core) const;
  // The table of a core PMU's CPU, or for any other PMU that of the first. It is read at the first
  // call, so call this only on the main thread.
  const absl::StatusOr<VendorTable>& TableOf(const Pmu& pmu) const;
  const std::string& tables_folder() const { return tables_folder_; }
  // For the end of a message about a name that is not known. Empty unless a table is missing.
  std::string HintAtMissingTable() const;
  // Whether the CPU is the one that we run on. libpfm4 knows only that one by itself.
  bool has_our_cpu() const { return is_host() && !has_other_cpu_; }
  std::optional<std::string> ReadCpuFile(StringView name) const;
  // The highest clock of the PMU's first CPU; 0 if it is not known.
  double FastestHzOf(const Pmu& pmu) const;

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
  std::optional<CpuId> given_cpu_id_;
  bool has_other_cpu_ = false;
  std::string tables_folder_;
  mutable std::map<std::string, absl::StatusOr<VendorTable>> tables_;  // By CPU id.
  mutable std::map<std::string, std::optional<CpuId>> cpu_ids_;        // By PMU.
  CpuMap online_;
  std::vector<Pmu> pmus_;
  std::vector<Pmu> absent_core_;  // In a vector so that its address survives a move.
};

}  // namespace pmuagent
