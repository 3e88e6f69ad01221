// Looks up the names that CPU vendors give their events: in the vendors' own tables, and then in
// libpfm4's. It runs on the main thread.
#pragma once

#include "agent/plan/events/machine.h"

namespace pmuagent {

// `mem_load_retired.l3_miss`, or libpfm4's `skl::MEM_LOAD_RETIRED:L3_MISS`, as terms of that PMU.
std::optional<Alias> FindVendorEvent(const Machine& machine, const Pmu& pmu,
                                     const std::string& name);
std::vector<const Pmu*> PmusWithVendorEvent(const Machine& machine, const std::string& name);

// The PMU that the vendor's table has this event on, whether or not the machine has that PMU.
std::optional<std::string> PmuInVendorTable(const Machine& machine, const std::string& name);

// The events of this machine's PMUs, once each, by their names in lower case.
std::map<std::string, VendorEvent> ListVendorEvents(const Machine& machine);

}  // namespace pmuagent
