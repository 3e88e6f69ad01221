// Decodes as much of an x86-64 instruction as EmitInferredRules and ControlFlow need. Capstone
// would not do: version 4 cannot decode the AVX-512 in glibc, and takes six times as long.
#pragma once

#include <cstdint>
#include <optional>

#include "agent/base/status.h"

namespace pmuagent {

// An x86-64 instruction's length, and what it does to the flow of control and to the stack pointer.
struct X86Instruction {
  enum Flow : uint8_t { kNext, kCall, kBranch, kJump, kReturn, kStop };

  uint8_t length = 1;
  Flow flow = kNext;
  bool has_target = false;
  bool is_indirect_jump = false;  // Its flow is kStop.
  bool is_padding = false;
  std::optional<uint8_t> vex_opcode;        // If it has a VEX or EVEX prefix.
  std::optional<int32_t> relative_operand;  // Its address, from the instruction's end.
  bool loses_stack = false;                 // It changes the stack pointer by an unknown amount.
  int8_t stacked = -1;  // The DWARF number of the register that it pushes or pops.
  int32_t target = 0;   // From the instruction's end.
  int32_t growth = 0;   // Of the stack, in bytes.
};

inline constexpr StringView kEndbr64 = "\xf3\x0f\x1e\xfa";

// Bytes that are no instruction, or are cut short, give kStop.
X86Instruction DecodeX86(StringView code);

}  // namespace pmuagent
