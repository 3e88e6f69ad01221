#include "agent/perf/data_events.h"

#include <linux/hw_breakpoint.h>

#include <absl/strings/str_join.h>

#include "agent/events/planner.h"

namespace pmuagent {
namespace {

bool CanHaveDataAddress(const Machine& machine, const Evsel& evsel) {
  if (!evsel.can_sample || evsel.hook != Hook::kNone) return false;
  if (evsel.IsHardware()) return machine.has_core_pmu();
  if (evsel.type == PERF_TYPE_BREAKPOINT) return (evsel.bp_type & HW_BREAKPOINT_X) == 0;
  return evsel.config[0] == PERF_COUNT_SW_PAGE_FAULTS ||
         evsel.config[0] == PERF_COUNT_SW_PAGE_FAULTS_MIN ||
         evsel.config[0] == PERF_COUNT_SW_PAGE_FAULTS_MAJ;
}

}  // namespace

absl::Status AskForDataAddresses(const Machine& machine, Plan& plan) {
  std::vector<std::string> without;
  bool any_has_one = false;
  for (Evsel* evsel : EvselsOf(plan)) {
    if (evsel->implicit || evsel->for_metrics || evsel->IsWeighed()) continue;
    evsel->takes_data_address = CanHaveDataAddress(machine, *evsel);
    any_has_one |= evsel->takes_data_address;
    if (!evsel->takes_data_address) without.push_back(evsel->name);
    // Only PEBS and IBS record an address.
    if (evsel->takes_data_address && evsel->pmu->kind == PmuKind::kCore && evsel->precise_ip == 0)
      evsel->highest_precision = true;
  }
  const std::string cause = absl::StrCat(
      without.empty() ? "a metric's events have"
                      : absl::StrJoin(without, ", ") + (without.size() == 1 ? " has" : " have"),
      " no data address; here these have one: ", EventsWithDataAddresses(machine));
  if (!any_has_one) return UsageError(cause);
  if (!without.empty()) plan.warnings.push_back(cause);
  return absl::OkStatus();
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
