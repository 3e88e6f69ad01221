// Turns the name that a file or a runtime gives an address into the calls of a profile's location.
#pragma once

#include "agent/base/text.h"
#include "agent/profile/model/profile.h"
#include "agent/target/symbols/code_name.h"

namespace pmuagent {

// Never empty: an address with no name gets one call with none.
inline std::vector<Call> PrintableCalls(const CodeName& name) {
  std::vector<Call> calls;
  for (const NamedCall& call : name)
    calls.push_back({Printable(call.function), Printable(call.file), call.line, call.start_line,
                     call.is_known_by_file});
  if (calls.empty()) calls.emplace_back();
  return calls;
}

}  // namespace pmuagent
