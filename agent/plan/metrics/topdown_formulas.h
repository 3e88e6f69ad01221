// The events and formulas of the top-down method, for each kind of core.
#pragma once

#include <map>
#include <string>

#include "agent/plan/events/cpu_id.h"

namespace pmuagent {

// The names and encodings of the events are the vendor's. A formula may use the events and the
// other formulas. `all_slots` is the number of slots, and each metric is a fraction of that.
struct TopdownFormulas {
  std::map<std::string, uint64_t> events;
  std::map<std::string, std::string> formulas;
};

// Empty for Core::kOther. `#slots` is the core's width, and `#smt_on` whether threads share it.
TopdownFormulas TopdownFormulasOf(Core core);

// Whether the event of that name can stay at 0 while a program runs.
bool MayCountNothing(StringView event);

}  // namespace pmuagent
