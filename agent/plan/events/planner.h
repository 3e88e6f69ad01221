// Turns the text of --events into groups of evsels, and opens no event. It runs on the main thread.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/plan/events/evsel.h"
#include "agent/plan/events/machine.h"

namespace pmuagent {

inline constexpr char kDefaultEvents[] = "{cycles,instructions}";
inline constexpr char kFilterNeedsTracepoint[] =
    "--filter is for the tracepoints of the -e before it; write it like -e "
    "syscalls:sys_enter_write --filter 'fd == 2'";
inline constexpr size_t kMaxEvsels = 4096;

// The groups that event lists become. The plan points into `machine`. With `strict`, a group that
// cannot hold is an error, and otherwise it is split with a warning. `filters` are for the
// tracepoints of the lists with those indexes.
absl::StatusOr<Plan> PlanEvents(const Machine& machine, const std::vector<std::string>& specs,
                                bool strict, const std::map<size_t, std::string>& filters = {});

// One written event on each PMU that has it, with its modifiers applied and in no group.
absl::StatusOr<std::vector<Evsel>> ResolveSpec(const Machine& machine, StringView spec);

std::vector<Evsel*> EvselsOf(Plan& plan);

// Adds the columns of --off-cpu, as a group of their own.
void AddWaitEvents(const Machine& machine, Plan& plan);

// Likewise those of --allocations: `allocated`, and `live` with the next id.
void AddAllocationEvents(const Machine& machine, Plan& plan);

// `base` with the modifiers that change what the evsel counts: `cycles:u`, `cpu/event=1/k`.
std::string NameWithModifiers(StringView base, const Evsel& evsel);

// Renames a second `cycles` to `cycles#2`, and so on in the order of the ids.
void MakeNamesUnique(std::vector<Evsel*> evsels);

}  // namespace pmuagent
