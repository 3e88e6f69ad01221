// Makes the rules for generated code, which has no CFI and often no frame pointer. This is C that
// compiles both for BPF and into the agent.
#pragma once

#include "pmuagent/unwind_rules.h"

// These two tell whether eight bytes of x86-64 code may end with a call. An indirect one is 0xff
// and a ModRM byte, with 0, 1, 2, 4 or 5 more bytes.
PA_INLINE bool pa_ends_with_indirect_call(__u64 code) {
  return (code >> 48 & 0x38ff) == 0x10ff || (code >> 40 & 0x38ff) == 0x10ff ||
         (code >> 32 & 0x38ff) == 0x10ff || (code >> 16 & 0x38ff) == 0x10ff ||
         (code >> 8 & 0x38ff) == 0x10ff;
}

PA_INLINE bool pa_ends_with_call(__u64 code) {
  return (code >> 24 & 0xff) == 0xe8 || pa_ends_with_indirect_call(code);
}

// The caller's stack pointer is a register plus an offset. Of its other registers, only the frame
// pointer is known.
PA_INLINE void pa_set_rule(struct pa_rule* rule, __u8 base, __s32 offset, __s32 return_address,
                           __s32 frame_pointer) {
  rule->kind = PA_RULE_DIRECT;
  rule->cfa_base = base;
  rule->cfa_index = rule->cfa_scale = 0;
  rule->cfa_offset = offset;
  rule->cfa_addend = 0;
  rule->return_address = return_address;
  rule->saved[0] = frame_pointer;
  for (int index = 1; index < PA_TRACKED_REGISTERS; index++) rule->saved[index] = PA_PLACE_LOST;
}

// The return address is `height` bytes above the stack pointer. The caller's frame pointer is just
// below it, or else still in its register.
PA_INLINE void pa_set_rule_by_height(struct pa_rule* rule, __s32 height, bool saved_frame_pointer) {
  pa_set_rule(rule, PA_REG_SP, height + 8, pa_place(PA_PLACE_AT_CFA, -8),
              saved_frame_pointer ? pa_place(PA_PLACE_AT_CFA, -16) : (__s32)PA_PLACE_UNCHANGED);
}

// For the trampolines that interpreters make for perf. `code` is the eight bytes at the pc. The
// rule stays as it is if they tell nothing.
PA_INLINE void pa_rule_from_code(__u64 code, struct pa_rule* rule) {
#ifdef PA_X86_64
  const bool is_entry = code == 0x8348d1ff08ec8348ULL ||  // sub $8, %rsp; call *%rcx; add
                        code == 0x08ec8348fa1e0ff3ULL;    // endbr64; sub $8, %rsp
  if ((code & 0xffff) == 0xd1ff) code >>= 16;             // call *%rcx
  __s32 height = 0;
  if ((code & 0xff80ffffffULL) == 0xc300c48348ULL) {  // add $N, %rsp; ret
    height = (__s32)(code >> 24 & 0x7f);
  } else if (!is_entry && (code & 0xff) != 0xc3) {
    return;
  }
  pa_set_rule_by_height(rule, height, false);
  for (int index = 0; index < PA_TRACKED_REGISTERS; index++)
    rule->saved[index] = PA_PLACE_UNCHANGED;
#else
  (void)code;
  (void)rule;
#endif
}
