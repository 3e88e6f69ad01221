// What the BPF halves of the JITs have in common: making the rule that leads to a caller.
#pragma once

#include "bpf/runtimes/notices.h"
#include "pmuagent/generated_code.h"

PA_INLINE bool follows_call(__u64 address) { return pa_ends_with_call(user_word(address - 8)); }

// Whether only the frame is wanted, because the address is the one that a precise event blames.
PA_INLINE bool is_precise_address(const struct scratch* scratch, __u64 address) {
  return address != pa_frame_address(&scratch->sample.registers);
}

PA_INLINE void set_rule(struct scratch* scratch, __u8 base, __s32 offset, __s32 return_address,
                        __s32 frame_pointer) {
  pa_set_rule(&scratch->rule, base, offset, return_address, frame_pointer);
}

PA_INLINE void set_rule_by_height(struct scratch* scratch, __s32 height, bool saved_frame_pointer) {
  pa_set_rule_by_height(&scratch->rule, height, saved_frame_pointer);
}

PA_INLINE void set_rule_by_frame_pointer(struct scratch* scratch) {
  set_rule(scratch, PA_REG_FP, 16, pa_place(PA_PLACE_AT_CFA, -8), pa_place(PA_PLACE_AT_CFA, -16));
}

PA_INLINE void end_stack_at_this_frame(struct scratch* scratch, enum pa_cut_reason reason) {
  scratch->rule.kind = PA_RULE_UNSUPPORTED;
  cut_stack(&scratch->sample, reason);
}
