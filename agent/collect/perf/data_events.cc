#include "agent/collect/perf/data_events.h"

#include <linux/hw_breakpoint.h>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include "agent/collect/perf/group_probe.h"
#include "agent/plan/events/grouping.h"
#include "agent/plan/events/planner.h"

namespace pmuagent {
namespace {

// PEBS records an address only for the events of loads and stores. IBS tags any operation, and has
// an address for those that are loads or stores.
bool HardwareGivesAddress(const Machine& machine, const Evsel& evsel) {
  const Pmu& pmu = *evsel.pmu;
  if (pmu.kind != PmuKind::kCore) return pmu.name == "ibs_op";
  if (!machine.has_core_pmu() || IgnoresPrecision(pmu)) return false;
  const uint64_t config = evsel.config[0];
  const bool is_raw = evsel.type == pmu.type;
  if (pmu.ForwardsToIbs()) {
    constexpr uint64_t kRetiredOperations = 0xc1;
    return machine.FindPmu("ibs_op") != nullptr &&
           (is_raw ? config == 0x76 || config == kRetiredOperations
                   : evsel.meaning == Meaning::kCycles);
  }
  const uint64_t select = config & 0xff;
  if (is_raw && (select == 0xcd || (select >= 0xd0 && select <= 0xd4))) return true;
  const absl::StatusOr<VendorTable>& table = machine.TableOf(pmu);
  if (table.ok() && std::ranges::any_of(table->events, [&](const auto& entry) {
        return entry.second.has_data_address && IsPmuOfTable(entry.second.pmu, pmu) &&
               absl::StrContains(absl::AsciiStrToLower(evsel.requested), entry.first);
      }))
    return true;
  // Of another vendor's precise events we know nothing, so one that is asked for as such is tried.
  const std::optional<CpuId> id = machine.CpuIdOf(pmu);
  return id && id->vendor != Vendor::kIntel && (evsel.precise_ip > 0 || evsel.highest_precision);
}

bool CanHaveDataAddress(const Machine& machine, const Evsel& evsel) {
  if (!evsel.can_sample || evsel.hook != Hook::kNone) return false;
  if (evsel.IsHardware()) return HardwareGivesAddress(machine, evsel);
  if (evsel.type == PERF_TYPE_BREAKPOINT) return (evsel.bp_type & HW_BREAKPOINT_X) == 0;
  return evsel.config[0] == PERF_COUNT_SW_PAGE_FAULTS ||
         evsel.config[0] == PERF_COUNT_SW_PAGE_FAULTS_MIN ||
         evsel.config[0] == PERF_COUNT_SW_PAGE_FAULTS_MAJ;
}

absl::Status AddAuxiliaryEvents(const Machine& machine, Plan& plan) {
  uint32_t next_number = std::max(plan.FirstFree(&Evsel::id), plan.FirstFree(&Evsel::origin));
  for (Group& group : plan.groups) {
    const auto load = std::ranges::find_if(group.members, NeedsAuxiliaryEvent);
    if (load == group.members.end() || std::any_of(group.members.begin(), load, IsAuxiliaryEvent))
      continue;
    ASSIGN_OR_RETURN(
        std::vector<Evsel> added,
        ResolveSpec(machine, absl::StrCat(load->pmu->name, "/", kAuxiliaryEvent, "/")));
    Evsel& auxiliary = added.front();
    auxiliary.id = auxiliary.origin = next_number++;
    auxiliary.implicit = true;
    auxiliary.can_sample = false;
    group.members.insert(load, std::move(auxiliary));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AskForDataAddresses(const Machine& machine, Plan& plan) {
  std::vector<std::string> without;
  bool any_has_one = false;
  for (Evsel* evsel : EvselsOf(plan)) {
    if (evsel->implicit || evsel->for_metrics || evsel->IsWeighed()) continue;
    if (IsAuxiliaryEvent(*evsel)) {
      evsel->can_sample = false;  // It only has to be there.
      continue;
    }
    evsel->takes_data_address = CanHaveDataAddress(machine, *evsel);
    any_has_one |= evsel->takes_data_address;
    if (!evsel->takes_data_address) without.push_back(evsel->name);
    // Only PEBS and IBS record an address.
    if (evsel->takes_data_address && evsel->pmu->kind == PmuKind::kCore && evsel->precise_ip == 0)
      evsel->highest_precision = true;
  }
  const std::string cause = absl::StrCat(
      without.empty() ? "these events have"
                      : absl::StrJoin(without, ", ") + (without.size() == 1 ? " has" : " have"),
      " no data address; here these have one: ", EventsWithDataAddresses(machine));
  if (!any_has_one) return UsageError(cause);
  if (!without.empty()) plan.warnings.push_back(cause);
  return AddAuxiliaryEvents(machine, plan);
}

std::string EventsWithDataAddresses(const Machine& machine) {
  std::vector<std::string> names = {"page-faults", "mem:ADDRESS"};
  for (const char* name : {"mem-loads", "mem-stores"}) {
    if (machine.CorePmus().front()->FindAlias(name) != nullptr) names.emplace_back(name);
  }
  if (names.size() > 2) names.emplace_back("those that `pmuagent list 'data address'` shows");
  if (machine.FindPmu("ibs_op") != nullptr) names.emplace_back("ibs_op//");
  return absl::StrJoin(names, ", ");
}

}  // namespace pmuagent
