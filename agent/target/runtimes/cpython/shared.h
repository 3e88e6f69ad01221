// What the two halves of the CPython runtime agree on. It is C that compiles both into the agent
// and, through bpf/runtimes/cpython.h, for BPF.
#pragma once

#include "pmuagent/interpreted_stack.h"

// A frame's value is a code object's id above the index of an instruction.
#define PA_PYTHON_INSTRUCTION_BITS 17
#define PA_PYTHON_INSTRUCTION_MASK ((1ULL << PA_PYTHON_INSTRUCTION_BITS) - 1)
#define PA_PYTHON_CODE_MASK (PA_FRAME_VALUE_MASK & ~PA_PYTHON_INSTRUCTION_MASK)

#define PA_PYTHON_FREE_THREADED 10000

// Offsets in CPython's structures. A version that lacks a field has 0 for it.
struct pa_python_offsets {
  __u16 version;  // 311 for 3.11, plus the number above for a build without the GIL.
  __u16 runtime_interpreter;
  __u16 interpreter_threads;
  __u16 thread_next;
  __u16 thread_id;
  __u16 thread_frame;   // Without it, the _PyCFrame has the frame.
  __u16 thread_cframe;  // In 3.10 to 3.12, each call of the loop has one on the C stack.
  __u16 cframe_frame;
  __u16 cframe_previous;
  __u16 frame_code;
  __u16 frame_previous;
  __u16 frame_instruction;  // A pointer from 3.11 on, and before that an int.
  __u16 frame_is_entry;     // After 3.11, a frame on the C stack marks each entry instead.
  __u16 frame_owner;
  __u16 frame_copy_index;  // Without the GIL, a thread may run a copy of the instructions.
  __u16 code_file;
  __u16 code_name;
  __u16 code_lines;
  __u16 code_first_line;
  __u16 code_instructions;
  __u16 code_copies;
  __u16 object_length;
  __u16 bytes_data;
  __u16 string_hash;
  __u16 string_state;
  __u16 string_narrow_bit;  // Where the state has the width of a character. ASCII is 4 bits higher.
  __u16 ascii_data;
  __u16 unicode_data;
};

struct pa_python_layout {
  struct pa_python_offsets at;
  struct pa_interpreter_code code;
  __u64 runtime;  // Of _PyRuntime, from the base.
};

struct pa_python_text {
  __u32 bytes;
  __u32 character_bytes;
  __u8 data[512];
};

// Sent when a code object is first seen, since its process may be gone when it is named.
struct pa_python_code {
  __u64 kind;
  __u64 id;
  __u32 first_line;
  __u16 line_table_bytes;
  __u16 version;
  struct pa_python_text name;
  struct pa_python_text file;
  __u8 line_table[4096];
};
