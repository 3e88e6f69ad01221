// The names that perf gives to events on every CPU, such as `cycles`. The resolver and `list` look
// them up here.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/plan/events/evsel.h"

namespace pmuagent {

// A hardware, cache or software event that the perf ABI numbers, whatever the CPU.
struct GenericEvent {
  std::string name;  // The spelling that was asked for, in its usual letter case.
  uint32_t type = 0;
  uint64_t config = 0;
};

std::optional<GenericEvent> FindGenericEvent(StringView name);

// Each event under its usual name.
std::vector<GenericEvent> ListGenericEvents();

// Those names, and the other spellings of hardware and software events.
std::vector<std::string> GenericSpellings();

// Judged by the encoding if it is a generic one, and otherwise by the name.
Meaning MeaningOf(uint32_t type, uint64_t config, StringView name);

}  // namespace pmuagent
