// Knows which events can tell the address of the data that they are about. It runs before anything
// is opened.
#pragma once

#include "agent/plan/events/evsel.h"
#include "agent/plan/events/machine.h"

namespace pmuagent {

// Marks the events that can have an address, and has the hardware ones sample precisely and
// with the event that their driver needs beside them. It warns of the user's other events, and
// fails if there are only those.
absl::Status AskForDataAddresses(const Machine& machine, Plan& plan);

// `page-faults, mem:ADDRESS, mem-loads`
std::string EventsWithDataAddresses(const Machine& machine);

}  // namespace pmuagent
