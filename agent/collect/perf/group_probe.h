// Finds out by trial how the kernel wants a group to be asked for.  The probe is a function, so
// that tests can stand in for the drivers of other machines.
#pragma once

#include <cerrno>
#include <functional>
#include <optional>

#include "agent/collect/perf/options.h"
#include "agent/plan/events/evsel.h"
#include "agent/plan/events/machine.h"

namespace pmuagent {

// Opens a group on a CPU and closes it again. Returns 0; or the errno of the member that failed; or
// ENOSPC if the group opens and the PMU has too few free counters to run it; or kSomeCountNothing
// if its members are all the same event, and only some of them count.
inline constexpr int kSomeCountNothing = EXDEV;
using GroupProbe = std::function<int(const Group& group, int cpu)>;
// With `for_tasks` it counts only the calling thread, which needs less privilege.
GroupProbe KernelProbe(const Sampling& sampling, bool for_tasks = false);

// Probes `group` with `candidate` as one more member.
int TryAsMember(const GroupProbe& probe, Group group, const Evsel& candidate);

// Likewise, and if that fails, asks for the same event in the other ways that some drivers need.
// The first that opens is left in `candidate`. With :P that is at the lowest precision.
int FitAsMember(const GroupProbe& probe, const Group& group, Evsel& candidate);

// Those of `group` without which `member` does not open.
Group PrerequisitesOf(const Group& group, const Evsel& member);

// A hypervisor may offer more counters than its host has free, and those beyond count nothing.
// Returns how many count at once, if that is fewer than `wanted` for this reason. `like` is an
// event of the PMU.
std::optional<size_t> FindWorkingCounters(const GroupProbe& probe, const Machine& machine,
                                          const Evsel& like, size_t wanted);

// Gives the members with :P the highest precision at which the whole group still opens.
void RaisePrecision(const GroupProbe& probe, Group& group);

// Arm's core PMUs accept any precision and have none.
bool IgnoresPrecision(const Pmu& pmu);

}  // namespace pmuagent
