#pragma once

#include <set>
#include <string>
#include <vector>

#include "agent/collect/raw_profile.h"
#include "agent/process/binary_table.h"
#include "agent/process/cgroups.h"
#include "agent/symbols/binary_names.h"
#include "agent/symbols/jit_names.h"
#include "agent/symbols/kernel_names.h"
#include "agent/symbols/python_codes.h"

namespace pmuagent {

struct NameSources {
  const BinaryTable& binaries;
  const KernelNames& kernel;
  const JitNames& jit;
  const PythonCodes& python;
  Cgroups* cgroups;  // Null if no output shows them.
  NamingOptions options;
};

// Enters in the books what only the agent knows: open waits, and counts that it had no room for.
void SettleSamples(const RawProfile& raw, const ScaleFactors& factors, bool is_window,
                   std::vector<Event>& events);

// Names every distinct frame, and fills in the profile's stacks, tasks and scaled samples.
void BuildProfile(const RawProfile& raw, const ScaleFactors& factors, const NameSources& sources,
                  Profile& profile);

// Fills in the profile's exact totals.
void AddExactCounts(const RawProfile& raw, const ScaleFactors& factors,
                    const std::map<EvselId, uint64_t>& lost, Cgroups& cgroups, Profile& profile);

// Takes the frames of the tracing machinery off the leaves of these events' stacks.
void TrimHookFrames(const std::set<EvselId>& events, Profile& profile);

}  // namespace pmuagent
