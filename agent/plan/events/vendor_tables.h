// Reads the JSON tables in which CPU vendors publish their events and metrics, laid out as in
// perf's `pmu-events`. Machine loads a CPU's table when a name is first looked up, on the main
// thread.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "agent/plan/events/cpu_id.h"

namespace pmuagent {

struct VendorEvent {
  Alias alias;      // Its name is in lower case.
  std::string pmu;  // Empty for the core PMU.
  std::string description;
  bool has_data_address = false;
};

struct VendorMetric {
  std::string name;
  std::string pmu;  // `cpu_core` or `cpu_atom` on a hybrid CPU, and otherwise empty.
  std::string formula;
  std::string description;
  std::vector<std::string> groups;
  double scale = 1;
  std::string unit;
};

// What one CPU model has.
struct VendorTable {
  // `folder` has x86/mapfile.csv and arm64/mapfile.csv, or one mapfile.csv itself. Its JSON files
  // may be gzipped. The table is empty if no line of the map is about this CPU.
  static absl::StatusOr<VendorTable> Read(const std::string& folder, const CpuId& id);

  // In any letter case. Null if that PMU has no such event.
  const VendorEvent* Find(const Pmu& pmu, StringView name) const;

  std::multimap<std::string, VendorEvent> events;  // By name.
  std::vector<VendorMetric> metrics;
};

// Whether a table's `pmu` means this one.
bool IsPmuOfTable(const std::string& in_table, const Pmu& pmu);

// The tables that were built or installed with this program. Empty if there are none.
std::string BuiltInTablesFolder();

// Fails unless the folder has a mapfile.csv in one of the places that Read looks in.
absl::Status CheckTablesFolder(const std::string& folder);

}  // namespace pmuagent
