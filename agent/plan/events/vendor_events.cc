#include "agent/plan/events/vendor_events.h"

#include <algorithm>

#include <absl/strings/ascii.h>

#include "agent/plan/events/libpfm_events.h"

namespace pmuagent {
namespace {

std::vector<const Pmu*> HardwarePmus(const Machine& machine) {
  std::vector<const Pmu*> pmus = machine.CorePmus();
  for (const Pmu& pmu : machine.pmus()) {
    if (pmu.kind == PmuKind::kUncore || pmu.kind == PmuKind::kOther) pmus.push_back(&pmu);
  }
  return pmus;
}

const VendorEvent* FindInTable(const Machine& machine, const Pmu& pmu, const std::string& name) {
  const absl::StatusOr<VendorTable>& table = machine.TableOf(pmu);
  return table.ok() ? table->Find(pmu, name) : nullptr;
}

}  // namespace

std::optional<Alias> FindVendorEvent(const Machine& machine, const Pmu& pmu,
                                     const std::string& name) {
  if (const VendorEvent* event = FindInTable(machine, pmu, name)) return event->alias;
  for (const LibpfmEncoding& encoding : EncodeWithLibpfm(machine, name)) {
    if (encoding.pmu == &pmu)
      return Alias{name, absl::StrCat("config=", encoding.config, ",config1=", encoding.config1)};
  }
  return std::nullopt;
}

std::vector<const Pmu*> PmusWithVendorEvent(const Machine& machine, const std::string& name) {
  std::vector<const Pmu*> pmus = HardwarePmus(machine);
  std::erase_if(pmus, [&](const Pmu* pmu) { return FindInTable(machine, *pmu, name) == nullptr; });
  if (!pmus.empty()) return pmus;
  for (const LibpfmEncoding& encoding : EncodeWithLibpfm(machine, name))
    pmus.push_back(encoding.pmu);
  return pmus;
}

std::optional<std::string> PmuInVendorTable(const Machine& machine, const std::string& name) {
  const absl::StatusOr<VendorTable>& table = machine.TableOf(*machine.CorePmus().front());
  if (!table.ok()) return std::nullopt;
  const auto event = table->events.find(absl::AsciiStrToLower(name));
  return event == table->events.end() ? std::nullopt : std::optional(event->second.pmu);
}

std::map<std::string, VendorEvent> ListVendorEvents(const Machine& machine) {
  std::map<std::string, VendorEvent> events;
  for (const Pmu* pmu : HardwarePmus(machine)) {
    const absl::StatusOr<VendorTable>& table = machine.TableOf(*pmu);
    if (!table.ok()) continue;
    for (const auto& [name, event] : table->events) {
      if (!events.contains(name) && IsPmuOfTable(event.pmu, *pmu)) events.emplace(name, event);
    }
  }
  for (const std::string& name : ListLibpfmEvents(machine)) events.try_emplace(name);
  return events;
}

}  // namespace pmuagent
