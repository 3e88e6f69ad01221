#include "agent/target/unwind/go_rules.h"

#include <algorithm>

#include "agent/target/unwind/known_code.h"

namespace pmuagent {
namespace {

// Go saves no register for its caller but the frame pointer.
pa_rule GoRule(pa_rule rule, int32_t frame_pointer) {
  std::fill(std::begin(rule.saved), std::end(rule.saved), PA_PLACE_LOST);
  rule.saved[0] = frame_pointer;
  return rule;
}

pa_rule RuleForFrameSize(int64_t size) {
  if (size < 0 || size > 1 << 30) return {.kind = PA_RULE_UNSUPPORTED};
  pa_rule rule = EntryRule();
  if (size == 0) return GoRule(rule, PA_PLACE_UNCHANGED);
  rule.cfa_offset += static_cast<int32_t>(size);
#ifdef PA_X86_64
  return GoRule(rule, pa_place(PA_PLACE_AT_CFA, -16));
#else
  rule.return_address = pa_place(PA_PLACE_AT_SP, 0);
  return GoRule(rule, pa_place(PA_PLACE_AT_SP, -8));
#endif
}

// Leads from the system stack back to the goroutine's, in a cgo call for instance.
pa_rule RuleAcrossStacks() {
  pa_rule rule{.cfa_base = PA_REG_FP, .return_address = pa_place(PA_PLACE_AT_FP, 8)};
#ifdef PA_X86_64
  rule.kind = PA_RULE_DIRECT;
  rule.cfa_offset = 16;
#else
  rule.kind = PA_RULE_INDIRECT;
  rule.cfa_addend = 8;
#endif
  return GoRule(rule, pa_place(PA_PLACE_AT_FP, 0));
}

// These start afresh on the system stack, and the goroutine may by now run elsewhere.
bool LeavesTheGoroutine(const std::string& name) {
  return name == "runtime.mcall" || name == "runtime.morestack";
}

}  // namespace

void EmitGoRules(const GoTable& table, AddressRange range, const RuleSink& sink) {
  for (const GoTable::Function& function : table.FunctionsIn(range.start, range.end + 1)) {
    const bool may_be_special =
        function.is_first_frame || function.moves_stack || function.end - function.start <= 32;
    const std::string name = may_be_special ? table.NameOf(function) : "";
    if (name.starts_with("runtime.sigreturn")) {
      sink({function.start - 1, function.end}, {.kind = PA_RULE_SIGNAL});
      continue;
    }
    // Go's own tracebacks stop at its signal handler, but the interrupted code lies above it.
    if ((function.is_first_frame && name != "runtime.sigtramp") || LeavesTheGoroutine(name)) {
      sink({function.start, function.end}, {.kind = PA_RULE_FIRST_FRAME});
      continue;
    }
    const std::vector<GoTable::Value> sizes = table.ValuesOf(function, function.frame_sizes);
    uint64_t start = function.start;
    for (const GoTable::Value& size : sizes) {
      const bool outside_its_frame = size.value == 0 && sizes.size() > 1;
      sink({start, size.end}, function.moves_stack && !outside_its_frame
                                  ? RuleAcrossStacks()
                                  : RuleForFrameSize(size.value));
      start = size.end;
    }
  }
}

}  // namespace pmuagent
