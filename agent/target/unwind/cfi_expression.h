// Reduces the DWARF expressions in call frame information (CFI) to a form that BPF can evaluate.
#pragma once

#include <cstdint>
#include <optional>

#include "agent/base/status.h"

namespace pmuagent {

// base + offset + index * scale; if `indirect`, the word at that address plus `addend`.
// Compilers and hand-written assembly use no DWARF expression in CFI that goes beyond this.
struct LinearForm {
  static constexpr int kNone = -1;
  static constexpr int kCfa = -2;

  int base = kNone;
  int index = kNone;
  uint64_t scale = 0;
  uint64_t offset = 0;
  bool indirect = false;
  uint64_t addend = 0;
};

struct ReducedExpression {
  std::optional<LinearForm> form;  // Nothing if it is damaged or not of that form.
  bool depends_on_pc = false;      // As a PLT's does.
};

// Evaluates a DWARF expression with the registers left as unknowns.
ReducedExpression ReduceExpression(StringView expression, uint64_t pc, bool starts_with_cfa);

}  // namespace pmuagent
