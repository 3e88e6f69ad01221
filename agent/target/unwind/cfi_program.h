// Runs the call frame information (CFI) of one function, and yields a rule for each range of its
// code.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "agent/base/status.h"
#include "pmuagent/unwind_rules.h"

namespace pmuagent {

struct AddressRange {
  uint64_t start = 0;
  uint64_t end = 0;
};

// Takes the rule for a range of addresses.
using RuleSink = std::function<void(AddressRange, const pa_rule&)>;

// What the functions of one CIE have in common.
struct Cie {
  uint64_t code_alignment = 1;
  int64_t data_alignment = 1;
  uint64_t return_register = PA_REG_RETURN;
  uint8_t pointer_encoding = 0;
  bool has_augmentation_data = false;
  bool is_signal_frame = false;
  std::string instructions;
};

// Runs a function's CFI instructions and gives the rules for the addresses in `wanted`. From a
// damaged instruction on, the rule is PA_RULE_UNSUPPORTED.
void RunCfiProgram(const Cie& cie, StringView instructions, uint64_t function_start,
                   AddressRange wanted, const RuleSink& sink);

}  // namespace pmuagent
