// A hooking library moves a function's first instructions to a trampoline, and adds a jump to the
// rest. If it has read our breakpoint in place of the first one, it may have cut an instruction in
// two, or have left an operand relative to the old address.
#pragma once

#include <optional>
#include <string>

#include "agent/base/status.h"

namespace pmuagent {

struct PlacedCode {
  uint64_t address;
  StringView bytes;
};

// Whether the code goes on in the function, which tells it from bytes that are only saved.
bool JumpsBackX86(PlacedCode trampoline, PlacedCode function);
bool JumpsBackArm64(PlacedCode trampoline, PlacedCode function);

// The trampoline begins with the breakpoint, and the function is as in its file. These give the
// bytes that belong at the trampoline's address, which are often just the breakpoint's own.
std::string MendTrampolineX86(PlacedCode trampoline, PlacedCode function);
std::string MendTrampolineArm64(PlacedCode trampoline, PlacedCode function);

}  // namespace pmuagent
