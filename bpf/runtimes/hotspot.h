// Steps over one frame of the HotSpot JVM on x86-64. All its generated code is in the code cache,
// in blobs: the interpreter, whose frames have a frame pointer and hold their Method; compiled
// methods, called nmethods, whose frames have a fixed size; and stubs. It is called through
// dispatch.h, both in BPF and in the agent.
#pragma once

#include "bpf/runtimes/hotspot_callers.h"

#define MAX_SEGMENT_HOPS 64
#define FREE_SEGMENT 0xff
#define NAME_NMETHOD 0x00646f6874656d6eULL         // "nmethod"
#define NAME_NATIVE_NMETHOD 0x6e2065766974616eULL  // "native n"
#define NAME_ADAPTERS 0x204932432f433249ULL        // "I2C/C2I "
#define SLOT_OF_CALLERS_SP 8                       // Below an interpreted frame's pointer.
#define SLOT_OF_METHOD 24

// Returns the blob's address, or 0.
VERIFIED_ALONE __u64 find_hotspot_blob(struct scratch* scratch, __u64 address) {
  if (!scratch) return 0;
  const struct pa_hotspot_layout* layout = hotspot_layout_of(scratch);
  __u64 index = hotspot_heap_of(layout, address);
  PA_OPAQUE(index);
  if (index >= PA_HOTSPOT_MAX_HEAPS) return 0;
  const struct pa_hotspot_heap* heap = &layout->heaps[index];
  __u64 segment = (address - heap->start) >> layout->segment_shift;
  for (int hop = 0; hop < MAX_SEGMENT_HOPS; hop++) {
    const __u8 back = user_byte(heap->segment_map + segment);
    if (back == 0)
      return heap->start + (segment << layout->segment_shift) + layout->block_header_bytes;
    if (back == FREE_SEGMENT) break;
    segment -= back;
  }
  return 0;
}

PA_INLINE __u64 hotspot_class_name(const struct pa_hotspot_layout* layout, __u64 constant) {
  const __u64 holder = user_word(user_word(constant + layout->const_pool) + layout->pool_holder);
  return user_word(holder + layout->class_name);
}

// Generated classes are alike but for the end of their names, and reuse each other's memory.
PA_INLINE __u64 end_of_hotspot_symbol(const struct pa_hotspot_layout* layout, __u64 symbol) {
  const __u16 length = user_u32(symbol + layout->symbol_length);
  return length >= 4 ? user_u32(symbol + layout->symbol_body + length - 4) : length;
}

// The frame of a blob that is not a method.
VERIFIED_ALONE __u64 hotspot_stub_frame(struct scratch* scratch, __u64 blob, __u64 address) {
  if (!scratch) return 0;
  const struct pa_hotspot_layout* layout = hotspot_layout_of(scratch);
  scratch->code.type = PA_HOTSPOT_STUB;
  scratch->code.address = blob;
  scratch->code.identity[0] = user_word(blob + layout->blob_name);
  scratch->code.identity[1] = user_u32(blob + layout->blob_size);
  scratch->code.identity[2] = 0;
  return frame_in_code(scratch, PA_KIND_hotspot, address - blob);
}

// Each of the two bytecode pointers counts only if it points into the method. Returns 0 if that is
// not a Method.
VERIFIED_ALONE __u64 hotspot_interpreted_frame(struct scratch* scratch, __u64 method,
                                               __u64 live_bytecode, __u64 saved_bytecode) {
  if (!scratch) return 0;
  const struct pa_hotspot_layout* layout = hotspot_layout_of(scratch);
  const __u64 constant = user_word(method + layout->method_const);
  const __u64 name = hotspot_class_name(layout, constant);
  const __u64 end_of_name = end_of_hotspot_symbol(layout, name);
  if (end_of_name == 0) return 0;
  scratch->code.type = PA_HOTSPOT_INTERPRETED;
  scratch->code.address = method;
  scratch->code.identity[0] = constant;
  scratch->code.identity[1] = name;
  scratch->code.identity[2] = end_of_name;
  const __u64 first = constant + layout->const_bytes;
  const __u16 size = user_u32(constant + layout->const_code_size);
  // During a collection, Java 8 keeps an index where the pointer was.
  return frame_in_code(scratch, PA_KIND_hotspot,
                       live_bytecode - first < size    ? live_bytecode - first
                       : saved_bytecode - first < size ? saved_bytecode - first
                       : saved_bytecode < size         ? saved_bytecode
                                                       : 0);
}

// Returns 0 if the frame tells no method.
VERIFIED_ALONE __u64 step_in_hotspot_interpreter(struct scratch* scratch) {
  if (!scratch) return 0;
  const struct pa_registers* registers = &scratch->sample.registers;
  const __u64 sp = registers->values[PA_REG_SP];
  const __u64 fp = register_of(registers, PA_REG_FP);
  const bool is_leaf = has_live_registers(registers);
  if (is_leaf && find_caller_of_entry(scratch))
    return hotspot_interpreted_frame(scratch, registers->values[HOTSPOT_RBX], 0, 0);
  if (is_leaf && find_caller_of_exit(scratch)) return 0;
  if (fp - sp > MAX_HOTSPOT_FRAME_BYTES || !is_hotspot_code(scratch, user_word(fp + 8))) {
    end_stack_at_this_frame(scratch, PA_CUT_JIT_FRAME);
    return 0;
  }
  // The callee's locals extend its caller's frame, so the frame says where that really ends.
  set_rule(scratch, PA_REG_FP, -SLOT_OF_CALLERS_SP, pa_place(PA_PLACE_AT_FP, 8),
           pa_place(PA_PLACE_AT_FP, 0));
  scratch->rule.kind = PA_RULE_INDIRECT;
  const __u64 bytecode_slot = fp - hotspot_layout_of(scratch)->bytecode_slot;
  return hotspot_interpreted_frame(
      scratch,
      fp - SLOT_OF_METHOD < sp ? registers->values[HOTSPOT_RBX] : user_word(fp - SLOT_OF_METHOD),
      is_leaf ? registers->values[HOTSPOT_R13] : 0,
      bytecode_slot < sp ? 0 : user_word(bytecode_slot));
}

PA_INLINE __u64 step_in_hotspot_method(struct scratch* scratch, __u64 blob, __u64 address) {
  const struct pa_hotspot_layout* layout = hotspot_layout_of(scratch);
  const struct pa_registers* registers = &scratch->sample.registers;
  const __u32 size = user_u32(blob + layout->blob_size);
  if (!is_precise_address(scratch, address)) {
    // Deoptimisation points a frame's return address at a stub, and keeps the real one in it.
    if (!registers->interrupted &&
        registers->pc - blob >= user_u32(blob + layout->nmethod_stub_offset)) {
      const __u64 original =
          user_word(registers->values[PA_REG_SP] + user_u32(blob + layout->nmethod_original_pc));
      if (original - blob < size) address = original - 1;
    }
    find_caller_of_method(scratch, blob);
  }
  scratch->code.type = PA_HOTSPOT_COMPILED;
  scratch->code.address = blob;
  scratch->code.identity[0] = user_u32(blob + layout->nmethod_compile_id);
  scratch->code.identity[1] = size;
  scratch->code.identity[2] = 0;
  if (is_new_function(scratch)) {
    const __u64 constant =
        user_word(user_word(blob + layout->nmethod_method) + layout->method_const);
    scratch->code.function = end_of_hotspot_symbol(layout, hotspot_class_name(layout, constant));
  }
  return frame_in_code(scratch, PA_KIND_hotspot, address - blob);
}

PA_INLINE __u64 hotspot_step(struct scratch* scratch, __u64 address) {
  const struct pa_hotspot_layout* layout = hotspot_layout_of(scratch);
  const bool is_interpreted = address - layout->interpreter < layout->interpreter_bytes;
  const bool needs_caller = !is_precise_address(scratch, address);
  if (is_interpreted &&
      scratch->sample.registers.pc - layout->interpreter < layout->interpreter_bytes) {
    const __u64 frame = step_in_hotspot_interpreter(scratch);
    if (frame) return frame;
  }
  const __u64 blob = find_hotspot_blob(scratch, address);
  if (!blob) return 0;
  if (is_interpreted) return hotspot_stub_frame(scratch, blob, blob);
  const __u64 name = user_word(user_word(blob + layout->blob_name));
  if (name == NAME_NMETHOD || name == NAME_NATIVE_NMETHOD)
    return step_in_hotspot_method(scratch, blob, address);
  if (needs_caller && !(name == NAME_ADAPTERS && find_caller_of_adapter(scratch)))
    find_caller_of_stub(scratch, blob);
  return hotspot_stub_frame(scratch, blob, address);
}
