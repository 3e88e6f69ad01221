#include "agent/plan/metrics/literals.h"

#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include "agent/plan/events/event_rates.h"
#include "agent/plan/events/planner.h"

namespace pmuagent {
namespace {

// How many different values the online CPUs have in these files of their topology.
absl::StatusOr<double> CountParts(const Machine& machine,
                                  std::initializer_list<const char*> files) {
  std::set<std::string> parts;
  for (const int cpu : machine.online()) {
    std::string part;
    for (const char* file : files)
      absl::StrAppend(
          &part, machine.ReadCpuFile(absl::StrCat("cpu", cpu, "/topology/", file)).value_or(""),
          " ");
    if (part.front() == ' ')
      return UsageError("it needs the CPUs' topology, which sysfs does not show");
    parts.insert(std::move(part));
  }
  return parts.size();
}

}  // namespace

absl::StatusOr<double> ValueOfLiteral(const Machine& machine, const Pmu& core,
                                      const std::string& name) {
  StringView argument = name;
  if (absl::ConsumePrefix(&argument, "#has_event:")) return ResolveSpec(machine, argument).ok();
  if (absl::ConsumePrefix(&argument, "#source_count:")) {
    ASSIGN_OR_RETURN(const std::vector<Evsel> units, ResolveSpec(machine, argument));
    double count = 0;
    for (const Evsel& unit : units)
      count += static_cast<double>(unit.pmu->kind == PmuKind::kUncore ? unit.cpus.size() : 1);
    return count;
  }
  if (absl::ConsumePrefix(&argument, "#strcmp_cpuid_str:"))
    return machine.CpuIdOf(core).value_or(CpuId{}).Matches(std::string(argument));
  const std::string lower = absl::AsciiStrToLower(name);
  if (lower == "#smt_on") return machine.ReadCpuFile("smt/active") == "1";
  // Counts are split by thread, so none is that of a whole core.
  if (lower == "#core_wide") return 0;
  if (lower == "#has_pmem")
    return machine.ReadCpuFile("../../../firmware/acpi/tables/NFIT").has_value();
  if (lower == "#num_cpus" || lower == "#num_cpus_online") return machine.online().size();
  if (lower == "#num_packages") return CountParts(machine, {"physical_package_id"});
  if (lower == "#num_dies") return CountParts(machine, {"physical_package_id", "die_id"});
  if (lower == "#num_cores")
    return CountParts(machine, {"physical_package_id", "die_id", "core_id"});
  if (lower == "#slots" && SlotsPerCycle(machine, core) != 0) return SlotsPerCycle(machine, core);
  return UsageError("it needs ", name, ", which is not known for this machine");
}

}  // namespace pmuagent
