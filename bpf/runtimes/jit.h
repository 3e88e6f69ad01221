// What the BPF halves of the JITs have in common: making the rule that leads to a caller, and
// making a frame whose name the agent will read from the target.
#pragma once

#include "bpf/runtimes/interface.h"
#include "pmuagent/code_notices.h"

PA_INLINE __u32 user_u32(__u64 address) {
  __u32 number = 0;
  bpf_probe_read_user(&number, sizeof(number), (void*)address);
  return number;
}

PA_INLINE __u8 user_byte(__u64 address) {
  __u8 byte = 0;
  bpf_probe_read_user(&byte, sizeof(byte), (void*)address);
  return byte;
}

// 0 if it is not known.
PA_INLINE __u64 register_of(const struct pa_registers* registers, const int number) {
  if (!(registers->known >> number & 1)) return 0;
  const __u64 value = registers->values[number];
  return registers->spilled >> number & 1 ? user_word(value) : value;
}

// Whether the x86-64 instruction that ends at the address may be a call.
VERIFIED_ALONE int follows_call(__u64 address) {
  const __u64 before = user_word(address - 8);
  if ((before >> 24 & 0xff) == 0xe8) return true;
  // An indirect call is 0xff and a ModRM byte, with 0, 1, 2, 4 or 5 more bytes.
  return (before >> 48 & 0x38ff) == 0x10ff || (before >> 40 & 0x38ff) == 0x10ff ||
         (before >> 32 & 0x38ff) == 0x10ff || (before >> 16 & 0x38ff) == 0x10ff ||
         (before >> 8 & 0x38ff) == 0x10ff;
}

// Whether only the frame is wanted, because the address is the one that a precise event blames.
PA_INLINE bool is_precise_address(const struct scratch* scratch, __u64 address) {
  return address != pa_frame_address(&scratch->sample.registers);
}

// The caller's stack pointer is a register plus an offset. Generated code saves no register for
// its caller but the frame pointer.
PA_INLINE void set_rule(struct scratch* scratch, __u8 base, __s32 offset, __s32 return_address,
                        __s32 frame_pointer) {
  struct pa_rule* rule = &scratch->rule;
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
PA_INLINE void set_rule_by_height(struct scratch* scratch, __s32 height, bool saved_frame_pointer) {
  set_rule(scratch, PA_REG_SP, height + 8, pa_place(PA_PLACE_AT_CFA, -8),
           saved_frame_pointer ? pa_place(PA_PLACE_AT_CFA, -16) : PA_PLACE_UNCHANGED);
}

PA_INLINE void set_rule_by_frame_pointer(struct scratch* scratch) {
  set_rule(scratch, PA_REG_FP, 16, pa_place(PA_PLACE_AT_CFA, -8), pa_place(PA_PLACE_AT_CFA, -16));
}

PA_INLINE void end_stack_at_this_frame(struct scratch* scratch, enum pa_cut_reason reason) {
  scratch->rule.kind = PA_RULE_UNSUPPORTED;
  cut_stack(&scratch->sample, reason);
}

// The frame at a position in `scratch->code`, of which the agent is told once.
VERIFIED_ALONE __u64 frame_in_code(struct scratch* scratch, __u64 position) {
  if (!scratch) return 0;
  const struct pa_code* code = &scratch->code;
  __u64 id = pa_mix(settings.hash_seed, scratch->sample.task.image);
  id = pa_mix(pa_mix(id, code->address), code->type);
  id = pa_mix(pa_mix(pa_mix(id, code->identity[0]), code->identity[1]), code->identity[2]);
  id &= PA_CODE_ID_MASK;
  __u64* announced = announcement_slot(id);
  if (announced && *announced != id) {
    struct pa_code_notice* notice = bpf_ringbuf_reserve(&messages, sizeof(*notice), 0);
    if (notice) {
      notice->kind = scratch->jit.kind;
      notice->id = id;
      notice->image = scratch->sample.task.image;
      notice->pid = scratch->sample.task.pid;
      notice->code = *code;
      notice->layout = scratch->jit;
      bpf_ringbuf_submit(notice, 0);
      *announced = id;
    }
  }
  return pa_frame(scratch->jit.kind, id) |
         (position < PA_POSITION_MASK ? position : PA_POSITION_MASK);
}
