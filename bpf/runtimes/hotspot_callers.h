// Finds the caller of HotSpot's generated code on x86-64. The JVM describes a frame only as it is
// at a call, but a sample can come while the frame is half built, or in a stub that has none. So
// these functions look at the instructions, and check that what they find is a return address.
// Each leaves its result as the scratch's rule.
#pragma once

#include "agent/target/runtimes/hotspot/shared.h"
#include "bpf/runtimes/jit.h"

#define HOTSPOT_RAX 0
#define HOTSPOT_RBX 3   // In the interpreter: the Method at an entry, the caller's sp at an exit.
#define HOTSPOT_R13 13  // There: the caller's sp at an entry, and then the bytecode pointer.
#define MAX_HOTSPOT_FRAME_BYTES (1 << 20)
#define MAX_PUSHED_WORDS 10
#define PROLOGUE_BYTES 48

PA_INLINE const struct pa_hotspot_layout* hotspot_layout_of(const struct scratch* scratch) {
  return (const void*)scratch->jit.words;
}

// False for a caller, and for code that a signal has interrupted.
PA_INLINE bool has_live_registers(const struct pa_registers* registers) {
  return registers->interrupted && registers->spilled == 0;
}

// PA_HOTSPOT_MAX_HEAPS if the address is outside the code cache.
PA_INLINE __u64 hotspot_heap_of(const struct pa_hotspot_layout* layout, __u64 address) {
  __u64 index = 0;
  for (; index < PA_HOTSPOT_MAX_HEAPS; index++) {
    if (address - layout->heaps[index].start < layout->heaps[index].bytes) break;
  }
  return index;
}

VERIFIED_ALONE int is_hotspot_code(struct scratch* scratch, __u64 address) {
  return scratch && hotspot_heap_of(hotspot_layout_of(scratch), address) < PA_HOTSPOT_MAX_HEAPS;
}

// 0 unless it is a direct call, or one through r10 just after that was loaded.
VERIFIED_ALONE __u64 target_of_call_before(__u64 address) {
  const __u64 before = user_word(address - 8);
  if ((before >> 24 & 0xff) == 0xe8) return address + (__s32)(before >> 32);
  return before >> 40 == 0xd2ff41 ? user_word(address - 11) : 0;
}

// The interpreter pushes its return addresses by hand.
VERIFIED_ALONE int is_java_return_address(struct scratch* scratch, __u64 address) {
  if (!scratch) return false;
  const struct pa_hotspot_layout* layout = hotspot_layout_of(scratch);
  return address - layout->interpreter < layout->interpreter_bytes ||
         (hotspot_heap_of(layout, address) < PA_HOTSPOT_MAX_HEAPS && follows_call(address));
}

// Looks for a return address in the few words from that height on, short of the address `end`.
VERIFIED_ALONE int find_pushed_return_address(struct scratch* scratch, __u64 height, __u64 end) {
  if (!scratch) return false;
  for (int word = 0; word < MAX_PUSHED_WORDS; word++, height += 8) {
    const __u64 slot = scratch->sample.registers.values[PA_REG_SP] + height;
    if (slot == end) break;
    if (!is_java_return_address(scratch, user_word(slot))) continue;
    set_rule_by_height(scratch, height, end == 0);
    return true;
  }
  return false;
}

// While an interpreted frame is being built, r13 has the caller's stack pointer. The return address
// moves from the stack to rax, and back once the locals are pushed. Returns false at other times.
VERIFIED_ALONE int find_caller_of_entry(struct scratch* scratch) {
  if (!scratch) return false;
  const __u64* values = scratch->sample.registers.values;
  const __u64 sp = values[PA_REG_SP];
  if (values[HOTSPOT_R13] - sp > MAX_HOTSPOT_FRAME_BYTES) return false;
  __s32 return_address = pa_place(PA_PLACE_REGISTER, HOTSPOT_RAX);
  __s32 frame_pointer = PA_PLACE_UNCHANGED;
  if (values[PA_REG_FP] - sp <= 16 && values[PA_REG_FP] < values[HOTSPOT_R13]) {
    return_address = pa_place(PA_PLACE_AT_FP, 8);
    frame_pointer = pa_place(PA_PLACE_AT_FP, 0);
  } else if (sp < values[HOTSPOT_R13] && is_hotspot_code(scratch, user_word(sp))) {
    return_address = pa_place(PA_PLACE_AT_SP, 0);
  } else if (user_word(sp) == values[PA_REG_FP] && user_word(sp + 8) == values[HOTSPOT_RAX]) {
    return_address = pa_place(PA_PLACE_AT_SP, 8);
  } else if (!is_hotspot_code(scratch, values[HOTSPOT_RAX])) {
    return false;
  }
  set_rule(scratch, HOTSPOT_R13, 0, return_address, frame_pointer);
  return true;
}

// Once an interpreted frame is gone, rbx has the caller's stack pointer, and the return address
// moves from the stack to r13. Returns false at other times.
VERIFIED_ALONE int find_caller_of_exit(struct scratch* scratch) {
  if (!scratch) return false;
  const __u64* values = scratch->sample.registers.values;
  if (values[HOTSPOT_RBX] - values[PA_REG_SP] > MAX_HOTSPOT_FRAME_BYTES) return false;
  if (is_hotspot_code(scratch, values[HOTSPOT_R13])) {
    set_rule(scratch, HOTSPOT_RBX, 0, pa_place(PA_PLACE_REGISTER, HOTSPOT_R13), PA_PLACE_UNCHANGED);
  } else if (is_hotspot_code(scratch, user_word(values[PA_REG_SP]))) {
    set_rule(scratch, HOTSPOT_RBX, 0, pa_place(PA_PLACE_AT_SP, 0), PA_PLACE_UNCHANGED);
  } else {
    return false;
  }
  return true;
}

// After a compiled method has removed its frame, it polls for a safepoint and returns, or jumps to
// rethrow an exception. Returns whether the pc is in those instructions.
VERIFIED_ALONE int is_after_hotspot_frame(__u64 pc) {
  __u64 code = user_word(pc);
  if ((code & 0xff) == 0xe9) return (user_word(pc - 8) >> 32 & 0xff00ffff) == 0x5d00c483;
  if ((code & 0xffffff) == 0xa73b49 || (code & 0xffffff) == 0x673b49) return true;  // cmp to %rsp
  // These load the address of the polling page into r10.
  if ((code & 0xffffff) == 0x978b4d) code = user_word(pc + 7);
  if ((code & 0xffff) == 0xba49) code = user_word(pc + 10);
  if ((code & 0xffffffff) == 0xc3028541 || (code & 0xff) == 0xc3) return true;  // test; ret
  return (code >> 48 & 0xff) == 0xc3 &&
         ((code & 0xffff) == 0x0585 || (code & 0xf0ff) == 0x800f);  // test or jcc; ret
}

// Whether one of the last instructions before the pc has subtracted the frame from %rsp.
VERIFIED_ALONE int has_reserved_frame(__u64 pc, __u64 frame_bytes) {
  for (__u64 back = 4; back <= PROLOGUE_BYTES; back++) {
    const __u64 code = user_word(pc - back);
    const __u64 amount = code >> 24 & (code >> 8 & 2 ? 0xff : 0xffffffff);
    if ((code & 0xfffdff) == 0xec8148 && frame_bytes - 8 - amount <= 8) return true;
  }
  return false;
}

// Returns false if the method has its whole frame at the pc.
VERIFIED_ALONE int find_caller_of_partial_frame(struct scratch* scratch, __u64 blob,
                                                __u64 frame_bytes) {
  if (!scratch) return false;
  const struct pa_hotspot_layout* layout = hotspot_layout_of(scratch);
  const __u64 pc = scratch->sample.registers.pc;
  const __u64 code = layout->blob_code_begin ? user_word(blob + layout->blob_code_begin)
                                             : blob + user_u32(blob + layout->blob_code_offset);
  const __s16 complete = user_u32(blob + layout->blob_frame_complete);
  if (user_byte(pc) == 0x5d) {  // pop %rbp
    set_rule_by_height(scratch, 8, true);
  } else if (is_after_hotspot_frame(pc) ||
             pc - blob >= user_u32(blob + layout->nmethod_stub_offset)) {
    set_rule_by_height(scratch, 0, false);
  } else if ((__s64)(pc - code) >= complete) {
    return false;
  } else if (has_reserved_frame(pc, frame_bytes)) {
    // A small method saves %rbp after that, with a mov.
    set_rule_by_height(scratch, frame_bytes - 8, (user_u32(pc) & 0xff3fffff) != 0x242c8948);
  } else {
    const __u32 before = user_u32(pc - 4);  // push %rbp, and perhaps mov %rsp, %rbp
    const bool has_pushed = before >> 24 == 0x55 || before == 0xec8b4855;
    set_rule_by_height(scratch, has_pushed ? 8 : 0, has_pushed);
  }
  return true;
}

VERIFIED_ALONE int find_caller_of_method(struct scratch* scratch, __u64 blob) {
  if (!scratch) return 0;
  const struct pa_registers* registers = &scratch->sample.registers;
  const __u64 sp = registers->values[PA_REG_SP];
  const __u64 bytes = user_u32(blob + hotspot_layout_of(scratch)->blob_frame_words) * 8ULL;
  // The JVM's own method handle methods only jump.
  if (bytes == 0) {
    set_rule_by_height(scratch, 0, false);
  } else if (!registers->interrupted || !find_caller_of_partial_frame(scratch, blob, bytes)) {
    set_rule_by_height(scratch, bytes - 8, true);
  }
  if (is_hotspot_code(scratch, user_word(sp + scratch->rule.cfa_offset - 8))) return 0;
  // Slow paths run after the frame is gone, or push a few words on top of it.
  if (!(registers->interrupted && find_pushed_return_address(scratch, 0, sp + 8)) &&
      !find_pushed_return_address(scratch, bytes, 0))
    end_stack_at_this_frame(scratch, PA_CUT_JIT_FRAME);
  return 0;
}

// An adapter passes arguments between interpreted and compiled code. Returns false unless it has
// the caller's stack pointer in r13, or there the place of its return address.
VERIFIED_ALONE int find_caller_of_adapter(struct scratch* scratch) {
  if (!scratch) return false;
  const struct pa_registers* registers = &scratch->sample.registers;
  const __u64 r13 = register_of(registers, HOTSPOT_R13);
  if (r13 - registers->values[PA_REG_SP] < PA_COPY_PAGE_BYTES &&
      is_java_return_address(scratch, user_word(r13))) {
    set_rule(scratch, HOTSPOT_R13, 8, pa_place(PA_PLACE_AT_CFA, -8), PA_PLACE_UNCHANGED);
    return true;
  }
  return has_live_registers(registers) && find_caller_of_entry(scratch);
}

// The JVM's own C++ calls some stubs too.
VERIFIED_ALONE int is_return_from_stub(struct scratch* scratch, __u64 address) {
  if (!scratch) return false;
  const struct pa_hotspot_layout* layout = hotspot_layout_of(scratch);
  return is_hotspot_code(scratch, address) ||
         (address - layout->library_code < layout->library_code_bytes && follows_call(address));
}

// A stub has no frame, or one whose size its blob gives, or one with a frame pointer.
VERIFIED_ALONE int find_caller_of_stub(struct scratch* scratch, __u64 blob) {
  if (!scratch) return 0;
  const struct pa_hotspot_layout* layout = hotspot_layout_of(scratch);
  const struct pa_registers* registers = &scratch->sample.registers;
  const __u64 sp = registers->values[PA_REG_SP];
  const __u64 fp = register_of(registers, PA_REG_FP);
  const __u64 bytes = user_u32(blob + layout->blob_frame_words) * 8ULL;
  const bool has_size = bytes - 8 < MAX_HOTSPOT_FRAME_BYTES;
  const bool is_leaf = registers->interrupted;
  const bool has_own_frame_pointer =
      fp - sp < PA_COPY_PAGE_BYTES &&
      target_of_call_before(user_word(fp + 8)) - blob <= registers->pc - blob;
  if (registers->pc == layout->call_stub_return || has_own_frame_pointer) {
    set_rule_by_frame_pointer(scratch);
  } else if (!is_leaf && !has_size && !follows_call(registers->pc)) {
    // That is the barrier beyond which a virtual thread's frames are still in the heap.
    end_stack_at_this_frame(scratch, PA_CUT_SUSPENDED_CALLERS);
  } else if (is_leaf && is_return_from_stub(scratch, user_word(sp))) {
    set_rule_by_height(scratch, 0, false);
  } else if ((is_leaf || !has_size) && find_pushed_return_address(scratch, 0, fp + 8)) {
    return 0;
  } else if (has_size && is_hotspot_code(scratch, user_word(sp + bytes - 8))) {
    set_rule_by_height(scratch, bytes - 8, true);
  } else if (fp - sp < MAX_HOTSPOT_FRAME_BYTES && is_return_from_stub(scratch, user_word(fp + 8))) {
    set_rule_by_frame_pointer(scratch);
  } else if (user_word(fp + 8) == -1ULL && is_hotspot_code(scratch, user_word(fp + 16))) {
    // The barrier at a method's entry pushes that word before it makes its frame.
    set_rule(scratch, PA_REG_FP, 24, pa_place(PA_PLACE_AT_FP, 16), pa_place(PA_PLACE_AT_FP, 0));
  } else {
    end_stack_at_this_frame(scratch, PA_CUT_JIT_FRAME);
  }
  return 0;
}
