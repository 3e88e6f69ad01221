// Steps over one frame of V8 on x86-64. Every frame has a frame pointer, and a JavaScript frame
// holds its function. The code is either a builtin, which is part of V8's binary and includes the
// interpreter, or compiled code, which lies in an object on V8's heap.
#pragma once

#include "agent/target/runtimes/v8/shared.h"
#include "bpf/runtimes/jit.h"

// Below a frame's pointer. In a frame that is not JavaScript's, a number stands for the context.
#define V8_SLOT_OF_CONTEXT 8
#define V8_SLOT_OF_FUNCTION 16
#define V8_SLOT_OF_BYTECODE 32
#define V8_SLOT_OF_BYTECODE_OFFSET 40
#define V8_RDI 5  // The function that is being called.
#define V8_R9 9   // The interpreter's offset in the bytecode.
#define V8_CODE_ALIGNMENT 64
#define V8_PAGE_BYTES (256 << 10)
#define V8_MOST_SEARCH_STEPS 8192  // In one sample, or a process could hold up the CPU.
#define V8_LONGEST_STUB (32 << 10)
#define V8_LONGEST_PROLOGUE 192
#define V8_LONGEST_EPILOGUE 40

PA_INLINE const struct pa_v8_layout* v8_layout_of(const struct scratch* scratch) {
  return (const void*)scratch->jit.words;
}

PA_INLINE bool is_v8_pointer(__u64 word) { return (word & 0xffff000000000007ULL) == 1; }

// The object that a word points to if it has that type, or else 0. While the collector moves an
// object, the place of its map has its new address.
VERIFIED_ALONE __u64 v8_object(struct scratch* scratch, __u64 word, __u64 type) {
  if (!scratch || !is_v8_pointer(word)) return 0;
  __u64 object = word - 1;
  __u64 map = user_word(object);
  if (map % 8 == 0) {
    object = map;
    map = user_word(object);
  }
  return (__u16)user_u32(map - 1 + v8_layout_of(scratch)->map_type) == type ? object : 0;
}

PA_INLINE __u64 v8_shared_of(struct scratch* scratch, __u64 function) {
  const struct pa_v8_layout* layout = v8_layout_of(scratch);
  if (!is_v8_pointer(function)) return 0;
  return v8_object(scratch, user_word(function - 1 + layout->function_shared), layout->type_shared);
}

PA_INLINE bool begins_v8_instructions(const struct pa_v8_layout* layout, __u64 start) {
  const __u64 map = user_word(start - layout->instructions_start);
  return is_v8_pointer(map) &&
         (__u16)user_u32(map - 1 + layout->map_type) == layout->type_instructions;
}

PA_INLINE __u64 v8_code_of(const struct pa_v8_layout* layout, __u64 start) {
  const __u64 object = start - layout->instructions_start;
  return layout->instructions_code ? user_word(object + layout->instructions_code) - 1 : object;
}

struct v8_search {
  __u64 start;
  __u64 found;
};

static long search_v8_instructions(__u32 index, struct scratch** context) {
  struct scratch* scratch = *context;
  if (!scratch || ++scratch->jit_search_steps > V8_MOST_SEARCH_STEPS) return 1;
  struct v8_search* search = (void*)scratch->runtime_state;
  search->found = begins_v8_instructions(v8_layout_of(scratch), search->start);
  if (!search->found) search->start -= V8_CODE_ALIGNMENT;
  return search->found;
}

// The first instruction of the code at an address, or 0. Nothing on the stack points to it, so this
// searches backwards for its header, and remembers where that was.
VERIFIED_ALONE __u64 find_v8_instructions(struct scratch* scratch, __u64 address, __u64 farthest) {
  if (!scratch) return 0;
  const struct pa_v8_layout* layout = v8_layout_of(scratch);
  struct v8_search* search = (void*)scratch->runtime_state;
  search->start = address & ~(V8_CODE_ALIGNMENT - 1ULL);
  __u64* hint = code_hint_slot(search->start);
  if (!hint) return 0;
  __u64 start = *hint;
  if (address - start < V8_PAGE_BYTES && begins_v8_instructions(layout, start) &&
      address - start < user_u32(v8_code_of(layout, start) + layout->code_size))
    return start;
  if (farthest > address % V8_PAGE_BYTES) farthest = address % V8_PAGE_BYTES;
  search->found = false;
  loop(farthest / V8_CODE_ALIGNMENT + 1, search_v8_instructions, scratch);
  start = search->start;
  if (!search->found || address - start >= user_u32(v8_code_of(layout, start) + layout->code_size))
    return 0;
  *hint = start;
  return start;
}

// 0 if the function has no script, as a builtin has none.
VERIFIED_ALONE __u64 v8_function_id(struct scratch* scratch, __u64 shared) {
  if (!scratch) return 0;
  const struct pa_v8_layout* layout = v8_layout_of(scratch);
  const __u64 script = user_word(shared + layout->shared_script) - 1;
  if ((__u16)user_u32(user_word(script) - 1 + layout->map_type) != layout->type_script &&
      user_word(script) % 8 != 0)
    return 0;
  return user_word(script + layout->script_id) | user_u32(shared + layout->shared_number);
}

// Returns 0 if the frame's function has no script.
VERIFIED_ALONE __u64 v8_function_frame(struct scratch* scratch, __u64 fp, __u64 bytecode) {
  if (!scratch) return 0;
  const struct pa_v8_layout* layout = v8_layout_of(scratch);
  scratch->code.type = PA_V8_FUNCTION;
  scratch->code.address = v8_shared_of(scratch, user_word(fp - V8_SLOT_OF_FUNCTION));
  scratch->code.identity[0] = v8_function_id(scratch, scratch->code.address);
  if (scratch->code.identity[0] == 0) return 0;
  scratch->code.identity[1] = bytecode;
  scratch->code.identity[2] = 0;
  if (!bytecode) return frame_in_code(scratch, PA_KIND_v8, 0);
  // An offset counts from the tagged pointer to the array. The frame has it as of the last call.
  const struct pa_registers* registers = &scratch->sample.registers;
  const __u64 length = user_word(bytecode + 8) >> 32;
  __u64 offset = register_of(registers, V8_R9) + 1 - layout->bytecode_data;
  if (scratch->sample.user_frame_count > 1 || offset >= length)
    offset = (user_word(fp - V8_SLOT_OF_BYTECODE_OFFSET) >> 32) + 1 - layout->bytecode_data;
  return frame_in_code(scratch, PA_KIND_v8, offset < length ? offset + 1 : 0);
}

VERIFIED_ALONE int is_v8_return_address(__u64 word) {
  return !(is_v8_pointer(word) && is_v8_pointer(user_word(word - 1))) && follows_call(word);
}

// For code that was interrupted as it made its frame or after it had left it.
PA_INLINE bool is_between_push_and_mov(const struct pa_registers* registers) {
  const __u32 code = user_u32(registers->pc - 1);
  return code == 0xe5894855 || code == 0xec8b4855 || (code & 0xff00) == 0x5d00;  // Or at the pop.
}

// Many builtins make no frame, or make one only on their slow paths. Returns whether this one has
// none. An unused slot of a frame may still hold an old return address, which gives one builtin too
// many at worst.
VERIFIED_ALONE int find_caller_of_frameless_builtin(struct scratch* scratch) {
  if (!scratch) return false;
  const struct pa_registers* registers = &scratch->sample.registers;
  const __u64 sp = registers->values[PA_REG_SP];
  const __u64 fp = register_of(registers, PA_REG_FP);
  if (is_between_push_and_mov(registers)) {
    set_rule_by_height(scratch, 8, true);
    return true;
  }
  if (fp - sp < V8_SLOT_OF_FUNCTION || !is_v8_return_address(user_word(sp))) return false;
  // A frame that is not JavaScript's belongs to a builtin, so compiled code cannot be its owner.
  if (!(user_word(fp - V8_SLOT_OF_CONTEXT) & 1) &&
      user_word(sp) - registers->pc + scratch->jit.code_bytes > 2ULL * scratch->jit.code_bytes)
    return false;
  set_rule_by_height(scratch, 0, false);
  return true;
}

// The interpreter's frame is shown as the function that it runs. Returns 0 for any other frame.
PA_INLINE __u64 v8_interpreted_frame(struct scratch* scratch) {
  const struct pa_registers* registers = &scratch->sample.registers;
  const __u64 fp = register_of(registers, PA_REG_FP);
  if (fp - V8_SLOT_OF_BYTECODE < registers->values[PA_REG_SP] ||
      !(user_word(fp - V8_SLOT_OF_CONTEXT) & 1))
    return 0;
  const __u64 bytecode =
      v8_object(scratch, user_word(fp - V8_SLOT_OF_BYTECODE), v8_layout_of(scratch)->type_bytecode);
  return bytecode ? v8_function_frame(scratch, fp, bytecode) : 0;
}

VERIFIED_ALONE __u64 step_in_v8_builtin(struct scratch* scratch, __u64 address) {
  if (!scratch) return 0;
  const struct pa_registers* registers = &scratch->sample.registers;
  if (!is_precise_address(scratch, address) &&
      !(registers->interrupted && find_caller_of_frameless_builtin(scratch))) {
    set_rule_by_frame_pointer(scratch);
    const __u64 frame = v8_interpreted_frame(scratch);
    if (frame) return frame;
  }
  __builtin_memset(&scratch->code, 0, sizeof(scratch->code));
  scratch->code.type = PA_V8_BUILTINS;
  return frame_in_code(scratch, PA_KIND_v8, scratch->jit_position - 1);
}

// Whether one of the `count` bytes from `first` on begins those three.
VERIFIED_ALONE int has_v8_instruction(__u64 first, __u64 count, __u64 bytes) {
  for (__u64 index = 0; index < V8_LONGEST_PROLOGUE && index < count; index++) {
    if ((user_u32(first + index) & 0xffffff) == bytes) return true;
  }
  return false;
}

// Returns whether interrupted code has yet to make its frame, or has left it.
VERIFIED_ALONE int find_caller_of_frameless_code(struct scratch* scratch, __u64 start,
                                                 int is_sparkplug) {
  if (!scratch) return false;
  const struct pa_registers* registers = &scratch->sample.registers;
  const __u64 pc = registers->pc;
  if (!is_sparkplug && is_between_push_and_mov(registers)) {
    set_rule_by_height(scratch, 8, true);
    return true;
  }
  if (!is_v8_return_address(user_word(registers->values[PA_REG_SP]))) return false;
  // Sparkplug's frames have no unused slots. The others begin with a push of %rbp and a mov, and
  // end with mov %rbp, %rsp.
  const bool is_before = pc - start < V8_LONGEST_PROLOGUE &&
                         !has_v8_instruction(start, pc - start, 0x894855) &&
                         !has_v8_instruction(start, pc - start, 0x8b4855);
  if (!is_sparkplug && !is_before &&
      !has_v8_instruction(pc - V8_LONGEST_EPILOGUE, V8_LONGEST_EPILOGUE - 3, 0xe58b48))
    return false;
  set_rule_by_height(scratch, 0, false);
  return true;
}

VERIFIED_ALONE __u64 step_in_v8_code(struct scratch* scratch, __u64 address, __u64 start) {
  if (!scratch) return 0;
  const struct pa_v8_layout* layout = v8_layout_of(scratch);
  const struct pa_registers* registers = &scratch->sample.registers;
  const __u64 code = v8_code_of(layout, start);
  const __u32 kind = user_u32(code + layout->code_flags) & PA_V8_KIND_MASK;
  const bool is_sparkplug = kind == layout->kind_sparkplug;
  // Sparkplug's first instructions call a builtin, which makes the frame.
  const bool is_frameless = (registers->interrupted || (is_sparkplug && address - start < 32)) &&
                            find_caller_of_frameless_code(scratch, start, is_sparkplug);
  if (!is_frameless) set_rule_by_frame_pointer(scratch);
  // --interpreted-frames-native-stack gives each function a copy of the interpreter's entry.
  const __u64 interpreted =
      !is_frameless && kind < layout->kind_sparkplug ? v8_interpreted_frame(scratch) : 0;
  if (interpreted) return interpreted;
  scratch->code.type = PA_V8_COMPILED;
  scratch->code.address = start;
  scratch->code.identity[0] = user_u32(code + layout->code_size);
  scratch->code.identity[1] = scratch->code.identity[2] = 0;
  if (is_sparkplug) {
    const __u64 function = is_frameless
                               ? register_of(registers, V8_RDI)
                               : user_word(register_of(registers, PA_REG_FP) - V8_SLOT_OF_FUNCTION);
    scratch->code.identity[2] = v8_shared_of(scratch, function);
    scratch->code.identity[1] = v8_function_id(scratch, scratch->code.identity[2]);
  } else if (kind > layout->kind_sparkplug) {
    const __u64 data = user_word(code + layout->code_data) - 1;
    scratch->code.identity[1] = user_word(data + PA_V8_FIRST_ELEMENT + 8 * layout->data_id);
    if (is_new_function(scratch)) {
      const __u64 word = user_word(data + PA_V8_FIRST_ELEMENT + 8 * layout->data_shared);
      // Later versions wrap it in another object.
      const __u64 shared = v8_object(scratch, word, layout->type_shared)
                               ?: v8_object(scratch, user_word(word - 1 + 8), layout->type_shared);
      scratch->code.function = v8_function_id(scratch, shared);
    }
  }
  return frame_in_code(scratch, PA_KIND_v8, address - start);
}

PA_INLINE __u64 v8_step(struct scratch* scratch, __u64 address) {
  if (scratch->jit_position) return step_in_v8_builtin(scratch, address);
  const __u64 fp = register_of(&scratch->sample.registers, PA_REG_FP);
  const bool is_javascript = user_word(fp - V8_SLOT_OF_CONTEXT) & 1;
  const __u64 start =
      find_v8_instructions(scratch, address, is_javascript ? V8_PAGE_BYTES : V8_LONGEST_STUB);
  if (start) return step_in_v8_code(scratch, address, start);
  // The collector may be moving the code. WebAssembly's has no header, and is left to a perf map.
  if (!is_javascript || scratch->sample.registers.interrupted) return 0;
  set_rule_by_frame_pointer(scratch);
  return v8_function_frame(scratch, fp, 0);
}
