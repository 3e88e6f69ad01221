// Finds the rule for generated code that keeps no frame pointer, where its next instructions tell
// it. The trampolines that interpreters make for perf are such code. This is C that compiles both
// for BPF and into the agent.
#pragma once

#include "pmuagent/unwind_rules.h"

// `code` is the eight bytes at the pc. The rule stays as it is if they tell nothing.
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
  rule->kind = PA_RULE_DIRECT;
  rule->cfa_base = PA_REG_SP;
  rule->cfa_index = rule->cfa_scale = 0;
  rule->cfa_offset = height + 8;
  rule->cfa_addend = 0;
  rule->return_address = pa_place(PA_PLACE_AT_CFA, -8);
  for (int index = 0; index < PA_TRACKED_REGISTERS; index++)
    rule->saved[index] = PA_PLACE_UNCHANGED;
#else
  (void)code;
  (void)rule;
#endif
}
