// What the two halves of the V8 runtime agree on. It is C that compiles both into the agent and,
// through bpf/runtimes/v8.h, for BPF. V8 adds 1 to a pointer to an object; no address here has it.
#pragma once

#include "pmuagent/code_notices.h"

enum pa_v8_code_type {
  // All the builtins. A position is an offset in their code.
  PA_V8_BUILTINS,
  // A SharedFunctionInfo, told by its script's id above its number in that script, and by its
  // BytecodeArray. A position is an offset in the bytecode, plus 1. With no BytecodeArray, the
  // function runs in compiled code that was not found.
  PA_V8_FUNCTION,
  // The first instruction of compiled code, told by its size and by the id of its optimisation. For
  // Sparkplug's code the second word tells the function as above, and the third is its address. A
  // position is an offset.
  PA_V8_COMPILED,
};

// Where one process's V8 keeps things. The 16-bit fields are offsets in its objects, or else
// numbers of its enumerations.
struct pa_v8_layout {
  __u64 builtin_names;
  __u64 builtin_places;
  __u64 bytecode_sizes;  // 0 if it is not known.
  __u16 bytecode_count;
  __u16 version;  // The major version times 100, plus the minor one.

  __u16 map_type;
  __u16 type_shared;
  __u16 type_script;
  __u16 type_scope;
  __u16 type_bytecode;
  __u16 type_instructions;  // Of the object that holds them: Code, or later InstructionStream.

  __u16 function_shared;
  __u16 shared_name;
  __u16 shared_script;
  __u16 shared_number;
  __u16 scope_first_variable;
  __u16 script_id;
  __u16 script_name;
  __u16 script_source;
  __u16 bytecode_data;
  __u16 bytecode_positions;

  __u16 instructions_start;
  __u16 instructions_code;  // 0 where the Code holds its own instructions.
  __u16 code_size;
  __u16 code_flags;
  __u16 code_data;  // Its deoptimisation data, or for Sparkplug its BytecodeArray.
  __u16 code_positions;
  __u16 kind_sparkplug;  // Maglev and TurboFan come after it.
  __u16 data_literals;   // These four are indexes in the deoptimisation data.
  __u16 data_id;
  __u16 data_shared;
  __u16 data_inlinings;
};

#define PA_V8_KIND_MASK 15
#define PA_V8_FIRST_ELEMENT 16  // Of any array.
